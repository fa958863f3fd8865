"""What the audits are made from: a call on real tensors, a judge of numbers, and a tracer."""
