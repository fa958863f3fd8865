"""What the commands do, other than running a campaign. Nothing here prints."""
