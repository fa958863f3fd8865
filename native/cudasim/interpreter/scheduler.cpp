// Runs a launch: block after block, and in each a warp for as long as it can go on.
#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "checks/barriers.h"
#include "checks/undefined.h"
#include "interpreter/warp.h"

namespace cudasim {
namespace {

// After so many, a thread is taken to be waiting for another.
constexpr uint32_t MAX_POLLS = 256;
constexpr size_t ALIGNMENT = 64;

// Lanes of a warp that are at the same block.
struct Path {
  uint32_t block;
  Mask mask;
  enum State : uint8_t { ready, gathering, polling, at_barrier } state;
};

class WarpRun {
 public:
  Warp warp{};

  void start(Launch& launch, uint32_t first_thread, char* memory, BarrierWatch& barriers) {
    barriers_ = &barriers;
    const Kernel& kernel = launch.kernel;
    uint32_t threads = std::min<uint32_t>(WARP, launch.block.count() - first_thread);
    warp.bases[0] = memory;
    warp.bases[CONSTANT] = const_cast<char*>(kernel.constants.items);
    warp.bases[UNIFORM] = launch.uniform;
    warp.operands = kernel.operands.items;
    warp.live = ALL_LANES >> (WARP - threads);
    warp.launch = &launch;
    warp.local = memory + kernel.register_bytes;
    warp.first_thread = first_thread;
    if (std::exchange(warp.has_bad_load, false)) warp.tainted.clear();
    warp.is_watched = warp.has_twin = warp.on_twin = false;
    warp.meeting_time = 0;
    warp.copies.clear();
    memset(warp.local, device.poison, size_t(kernel.local_bytes) * threads);
    paths_[0] = {0, warp.live, Path::ready};
    count_ = 1;
  }

  // True if it has only paused, to let others run.
  bool resume() {
    for (;;) {
      Path* next = lowest(Path::ready);
      if (!next && lowest(Path::polling)) return wake(Path::polling);
      // Lanes that have not come by now never will.
      bool gives_up = !next;
      if (gives_up && !(next = lowest(Path::gathering))) return false;
      Path path = *next;
      *next = paths_[--count_];
      if (gives_up) check_exchange(path);
      follow(path, gives_up);
    }
  }

  bool is_at_barrier() const { return count_ && std::all_of(paths_, paths_ + count_, has_arrived); }

  void pass_barrier() {
    Path waiting[WARP];
    int count = std::exchange(count_, 0);
    std::copy_n(paths_, count, waiting);
    for (int number = 0; number < count; number++)
      add({waiting[number].block, waiting[number].mask, Path::ready});
  }

 private:
  static bool has_arrived(const Path& path) { return path.state == Path::at_barrier; }

  Path* lowest(Path::State state) {
    Path* best = nullptr;
    for (Path* path = paths_; path < paths_ + count_; path++)
      if (path->state == state && (!best || path->block < best->block)) best = path;
    return best;
  }

  bool wake(Path::State state) {
    while (Path* path = lowest(state)) path->state = Path::ready;
    return true;
  }

  void add(Path path) {
    if (path.block == EXIT && !has_arrived(path)) {
      warp.live &= ~path.mask;
      return;
    }
    for (Path* other = paths_; other < paths_ + count_; other++) {
      if (other->block != path.block || has_arrived(*other) != has_arrived(path)) continue;
      *other = {path.block, other->mask | path.mask, path.state};
      return;
    }
    paths_[count_++] = path;
  }

  Mask members_of(const Block& block, Mask mask) const {
    Mask members = 0;
    const Mask* each = warp.lanes<Mask>(block.members);
    if (block.members & COMMON) return each[0];
    for (int lane : Lanes(mask)) members |= each[lane];
    return members;
  }

  // A GPU pairs up two shuffles in different branches.
  void check_exchange(const Path& path) const {
    const Kernel& kernel = warp.launch->kernel;
    const Block& block = kernel.blocks[path.block];
    for (const Path* other = paths_; block.exchanges && other < paths_ + count_; other++)
      if (other->state == Path::gathering && kernel.blocks[other->block].exchanges &&
          (members_of(block, path.mask) & other->mask) &&
          (members_of(kernel.blocks[other->block], other->mask) & path.mask) &&
          kernel.instructions[kernel.blocks[other->block].first].run ==
              kernel.instructions[block.first].run)
        stop_as_void("the lanes of a warp exchange values across branches");
  }

  void step_with_care(const Instruction& in, Mask mask) {
    if (warp.has_bad_load) follow_bad_load(warp, in);
    warp.mask = in.guard ? mask & warp.predicate(in.guard) : mask;
    if (Trace* trace = warp.launch->trace; trace && in.guard)
      trace->guards[&in - warp.launch->kernel.instructions.items].count(mask, warp.mask);
    Mask on_twin = warp.has_twin ? lanes_on_twin(warp, in, mask) : warp.mask;
    if (warp.mask) in.run(warp, in);
    if (warp.has_twin) run_on_twin(warp, in, on_twin);
    warp.mask = mask;
  }

  // For the first warp of the launch to come to a block.
  void enter(const Kernel& kernel, uint32_t number) {
    if (device.coverage) {
      uint8_t& seen = device.coverage[(kernel.coverage_key + number) & (device.coverage_bytes - 1)];
      if (!seen) {
        seen = 1;
        device.status->events |= NEW_BLOCKS;
      }
    }
    const Block& block = kernel.blocks[number];
    warp.mask = ALL_LANES;
    for (uint32_t index = block.first - block.uniform; index < block.first; index++)
      kernel.instructions[index].run(warp, kernel.instructions[index]);
    warp.launch->has_run[number] = true;
  }

  void execute(const Kernel& kernel, uint32_t number, Mask mask) {
    const Block& block = kernel.blocks[number];
    if (!warp.launch->has_run[number]) enter(kernel, number);
    if ((device.budget -= block.uniform + block.count + 1) < 0) spend(0);
    warp.mask = mask;
    const Instruction* end = &kernel.instructions[block.first] + block.count;
    for (const Instruction* in = end - block.count; in < end; in++) {
      if (__builtin_expect(in->guard | warp.is_watched, false)) {
        step_with_care(*in, mask);
        continue;
      }
      in->run(warp, *in);
      if (__builtin_expect(warp.has_twin, false)) run_on_twin(warp, *in, mask);
    }
    if (block.touches_memory) barriers_->note_work(warp, number);
    if (!warp.is_watched || !block.condition) return;
    if (warp.has_bad_load) check_branch_after_bad_load(warp, block.condition);
    if (warp.has_twin) check_branch_on_twin(warp, block);
  }

  // Until it has to wait, or another path is further behind.
  void follow(Path path, bool has_waited) {
    const Kernel& kernel = warp.launch->kernel;
    uint32_t behind = EXIT;
    for (const Path* other = paths_; other < paths_ + count_; other++)
      if (other->state <= Path::gathering) behind = std::min(behind, other->block);
    warp.polls = 0;
    for (path.state = Path::ready;; has_waited = false) {
      const Block& block = kernel.blocks[path.block];
      if (block.members && !has_waited && path.mask != warp.live &&
          (members_of(block, path.mask) & warp.live & ~path.mask)) {
        path.state = Path::gathering;
        break;
      }
      if (block.members) {
        warp.mask = path.mask;
        check_members(warp, block, has_waited);
        warp.meet();
      }
      execute(kernel, path.block, path.mask);
      Mask taken = block.condition ? warp.predicate(block.condition) & path.mask : 0;
      if (Trace* trace = warp.launch->trace) {
        trace->runs[path.block]++;
        trace->branches[path.block].count(path.mask, taken);
      }
      // Warps that have roles of their own meet at numbered barriers, each from its own code.
      if (block.ends_in_barrier && !warp.barrier && !warp.launch->barriers[0].threads)
        barriers_->note_arrival(warp, path.block);
      path.block = taken == path.mask ? block.taken : block.next;
      if (taken && taken != path.mask) {
        add({block.taken, taken, Path::ready});
        path.mask &= ~taken;
        behind = std::min(behind, block.taken);
      }
      if (block.ends_in_barrier)
        path.state = Path::at_barrier;
      else if (warp.polls > MAX_POLLS)
        path.state = Path::polling;
      if (path.state != Path::ready || path.block >= behind) break;
    }
    add(path);
  }

  BarrierWatch* barriers_ = nullptr;
  Path paths_[WARP];
  int count_ = 0;
};

class Scheduler {
 public:
  void run(Launch& launch) {
    const Kernel& kernel = launch.kernel;
    warp_count_ = (launch.block.count() + WARP - 1) / WARP;
    warp_bytes_ = aligned(kernel.register_bytes + size_t(kernel.local_bytes) * WARP);
    size_t own_bytes = aligned(launch.shared_bytes) + warp_count_ * warp_bytes_;
    size_t bytes = own_bytes + kernel.uniform_bytes + kernel.blocks.count;
    if (bytes > memory_bytes_) {
      memory_bytes_ = 0;
      memory_.reset(new char[bytes + ALIGNMENT]);
      memory_bytes_ = bytes;
    }
    launch.shared = reinterpret_cast<char*>(aligned(size_t(memory_.get())));
    launch.uniform = launch.shared + own_bytes;
    launch.has_run = launch.uniform + kernel.uniform_bytes;
    memset(launch.has_run, false, kernel.blocks.count);
    spare_.clear();
    for (uint32_t number = warp_count_; number--;)
      spare_.push_back(launch.shared + aligned(launch.shared_bytes) + number * warp_bytes_);
    unused_load_ = {};
    shared_twin_.resize(launch.shared_bytes);
    shared_shadow_.twin = shared_twin_.data();
    launch.shared_shadow = &shared_shadow_;
    launch.order.begin_launch();
    barriers_.begin_launch();

    auto after = [&](uint32_t index, uint32_t size) {
      if (!launch.is_sampled || index + 1 == size) return index + 1;
      // An index that wraps around does so at a power of two, whose block then meets the first.
      uint32_t power_of_two = 1u << (31 - __builtin_clz(size - 1));
      return index < power_of_two ? power_of_two : size - 1;
    };
    uint64_t done = 0;
    int64_t cheapest = INT64_MAX;
    Dim3& index = launch.block_index;
    for (index.z = 0; index.z < launch.grid.z; index.z = after(index.z, launch.grid.z))
      for (index.y = 0; index.y < launch.grid.y; index.y = after(index.y, launch.grid.y))
        for (index.x = 0; index.x < launch.grid.x; index.x = after(index.x, launch.grid.x)) {
          int64_t before = device.budget;
          run_block(launch);
          cheapest = std::min(cheapest, before - device.budget);
          // Why spend it all, to learn that it was too little?
          if (++done > 2 && !launch.is_sampled &&
              launch.grid.count() - done > uint64_t(device.budget / cheapest))
            stop_as_void("it is over the budget");
        }
    if (!unused_load_.what.empty() && !launch.racy_reads.is_second_run())
      report_unused_load(unused_load_);
  }

 private:
  static size_t aligned(size_t bytes) { return bytes + -bytes % ALIGNMENT; }

  void run_block(Launch& launch) {
    memset(launch.shared, device.poison, launch.shared_bytes);
    if (launch.racy_reads.is_second_run())
      std::fill(shared_twin_.begin(), shared_twin_.end(), device.poison);
    else
      poison_twin(shared_twin_.data(), launch.shared_bytes, device.poison);
    shared_shadow_.origin = {};
    shared_shadow_.first_stored = UINT64_MAX, shared_shadow_.last_stored = 0;
    launch.order.begin_block(launch.block_index);
    barriers_.begin_block();
    std::fill_n(launch.barriers, BARRIERS, Barrier{});
    unfinished_.clear();
    bool paused = false;
    // A warp that needs no barrier is done before the next starts, which then has its registers.
    for (uint32_t number = 0; number < warp_count_; number++) {
      WarpRun& one = warps_[unfinished_.size()];
      one.start(launch, number * WARP, spare_.back(), barriers_);
      spare_.pop_back();
      paused |= resume(one, launch);
      if (one.warp.live) unfinished_.push_back(&one);
    }
    while (!unfinished_.empty()) {
      if (!open_barriers(launch) && !paused) {
        barriers_.report_deadlock(unfinished_[0]->warp);
        stop_with(LAUNCH_FAILURE);
      }
      paused = false;
      for (WarpRun* one : unfinished_)
        if (!one->is_at_barrier()) paused |= resume(*one, launch);
      auto has_left = [](const WarpRun* one) { return !one->warp.live; };
      unfinished_.erase(std::remove_if(unfinished_.begin(), unfinished_.end(), has_left),
                        unfinished_.end());
    }
  }

  bool resume(WarpRun& one, Launch& launch) {
    bool paused = one.resume();
    Warp& warp = one.warp;
    if (one.is_at_barrier()) launch.barriers[warp.barrier].arrived += WARP;
    if (warp.live) return paused;
    spare_.push_back(warp.bases[0]);
    if (warp.has_bad_load && unused_load_.what.empty()) unused_load_ = warp.bad_load;
    return false;
  }

  bool open_barriers(Launch& launch) {
    uint32_t open = 0;
    for (WarpRun* one : unfinished_) {
      if (!one->is_at_barrier()) continue;
      const Barrier& barrier = launch.barriers[one->warp.barrier];
      uint32_t everyone = WARP * unfinished_.size();
      if (barrier.arrived < everyone && (!barrier.threads || barrier.arrived < barrier.threads))
        continue;
      open |= 1 << one->warp.barrier;
      one->warp.vote = barrier;
      one->pass_barrier();
    }
    if (open & 1) barriers_.check_opening(launch);
    if (open) launch.order.pass_barrier();
    for (int number : Lanes(open)) launch.barriers[number] = {};
    return open;
  }

  WarpRun warps_[MAX_THREADS / WARP];
  std::vector<WarpRun*> unfinished_;
  std::vector<char*> spare_;
  std::unique_ptr<char[]> memory_;
  size_t memory_bytes_ = 0, warp_bytes_ = 0;
  uint32_t warp_count_ = 0;
  BadLoad unused_load_;
  BarrierWatch barriers_;
  std::vector<char> shared_twin_;
  Shadow shared_shadow_;
};

}  // namespace

void run(Launch& launch) {
  static Scheduler& scheduler = *new Scheduler;
  During interpreting(INTERPRETING);
  struct Meter {
    int64_t budget = device.budget;
    ~Meter() { device.instructions += budget - device.budget; }
  } meter;
  launch.first_budget = device.budget;
  scheduler.run(launch);
  if (!launch.racy_reads.begin_second_run()) return;
  device.budget = launch.first_budget;
  launch.trace = nullptr;
  launch.origins.resize(1);
  scheduler.run(launch);
}

}  // namespace cudasim
