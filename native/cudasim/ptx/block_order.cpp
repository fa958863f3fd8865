// Orders blocks topologically, with each loop in one piece and its way back at its end.
//
// A warp always runs its lowest block. In this order lanes that part wait for each other where
// their paths join, and no lane starts a loop's next turn or leaves it ahead of the others.
#include <algorithm>

#include "ptx/draft.h"

namespace cudasim {
namespace {

using Numbers = std::vector<uint32_t>;
constexpr uint32_t NONE = UINT32_MAX;

template <class Visit> void for_each_edge(Block& block, Visit visit) {
  if (block.condition && block.taken != EXIT) visit(block.taken);
  if (block.next != EXIT) visit(block.next);
}

void bypass_empty_blocks(std::vector<Block>& blocks) {
  constexpr int MAX_STEPS = 8;  // an empty loop has no end
  for (Block& block : blocks)
    for_each_edge(block, [&](uint32_t& target) {
      for (int step = 0; step < MAX_STEPS && target != EXIT; step++) {
        if (blocks[target].count || blocks[target].condition) break;
        target = blocks[target].next;
      }
    });
}

Numbers reverse_postorder(const std::vector<Block>& blocks) {
  Numbers order, stack{0};
  std::vector<bool> seen(blocks.size());
  seen[0] = true;
  while (!stack.empty()) {
    const Block& block = blocks[stack.back()];
    uint32_t taken = block.condition ? block.taken : EXIT;
    uint32_t next = taken != EXIT && !seen[taken] ? taken : block.next;
    if (next != EXIT && !seen[next]) {
      seen[next] = true;
      stack.push_back(next);
    } else {
      order.push_back(stack.back());
      stack.pop_back();
    }
  }
  std::reverse(order.begin(), order.end());
  return order;
}

// Keeps the blocks of `order`, and numbers them by it.
void renumber(std::vector<Block>& blocks, const Numbers& order) {
  Numbers number(blocks.size());
  std::vector<Block> ordered;
  for (uint32_t old : order) {
    number[old] = ordered.size();
    ordered.push_back(blocks[old]);
  }
  for (Block& block : ordered)
    for_each_edge(block, [&](uint32_t& target) { target = number[target]; });
  blocks = std::move(ordered);
}

// For each block, the head of the innermost loop around it. A head belongs to the next loop out.
// Where a loop has several ways back, they all go through a new block.
Numbers find_loops(std::vector<Block>& blocks) {
  std::vector<Numbers> sources(blocks.size());
  for (uint32_t from = 0; from < blocks.size(); from++)
    for_each_edge(blocks[from], [&](uint32_t to) { sources[to].push_back(from); });
  Numbers loop(blocks.size(), NONE);
  for (uint32_t head = sources.size(); head--;) {
    Numbers back;
    for (uint32_t from : sources[head])
      if (from >= head) back.push_back(from);
    for (Numbers stack = back; !stack.empty();) {
      uint32_t member = stack.back();
      stack.pop_back();
      while (loop[member] != NONE) member = loop[member];
      if (member <= head) continue;
      loop[member] = head;
      stack.insert(stack.end(), sources[member].begin(), sources[member].end());
    }
    bool ends_the_loop = back.size() == 1 && sources[back[0]].size() == 1 && loop[back[0]] == head;
    if (back.empty() || ends_the_loop || back == Numbers{head}) continue;
    for (uint32_t from : back)
      for_each_edge(blocks[from], [&](uint32_t& to) { to = to == head ? blocks.size() : to; });
    blocks.push_back({0, 0, 0, EXIT, head, 0, false, false});
    loop.push_back(head);
  }
  return loop;
}

void append_with_members(uint32_t block, const std::vector<Numbers>& members, Numbers& order) {
  order.push_back(block);
  for (uint32_t member : members[block]) append_with_members(member, members, order);
}

}  // namespace

void order_blocks(std::vector<Block>& blocks) {
  bypass_empty_blocks(blocks);
  renumber(blocks, reverse_postorder(blocks));
  Numbers loop = find_loops(blocks), order;
  std::vector<Numbers> members(blocks.size());
  for (uint32_t block = 0; block < blocks.size(); block++)
    if (loop[block] != NONE) members[loop[block]].push_back(block);
  for (uint32_t block = 0; block < blocks.size(); block++)
    if (loop[block] == NONE) append_with_members(block, members, order);
  renumber(blocks, order);
}

}  // namespace cudasim
