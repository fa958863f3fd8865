// Checks a launch as a GPU does, and has it run.
#include <algorithm>

#include "api/entry.h"
#include "api/streams.h"
#include "device/memory.h"
#include "interpreter/warp.h"
#include "ptx/decoder.h"

namespace cudasim {
namespace {

bool fits(Dim3 sizes, const uint32_t (&most)[3]) {
  return sizes.x && sizes.y && sizes.z && sizes.x <= most[0] && sizes.y <= most[1] &&
         sizes.z <= most[2];
}

Error check_launch(Function& function, Dim3 grid, Dim3 block, size_t dynamic_shared_bytes) {
  if (!fits(grid, MAX_GRID) || !fits(block, MAX_BLOCK) || block.count() > MAX_THREADS)
    return INVALID_CONFIGURATION;
  if (block.count() > function.max_threads() ||
      dynamic_shared_bytes > size_t(function.dynamic_shared_limit()))
    return INVALID_VALUE;
  Dim3 required = function.kernel() ? function.kernel()->required_block : Dim3{};
  return required.x && (required.x != block.x || required.y != block.y || required.z != block.z)
             ? INVALID_VALUE
             : SUCCESS;
}

void skip_kernel(const Function& function) {
  // A cached block would stay unknown for good, whichever tensor it held next.
  if (device.is_like_a_gpu) stop_as_void("it needs a kernel that has no PTX");
  if (device.says_why && !(device.status->events & SKIPPED_KERNEL))
    print(device.runs_kernels ? "cudasim: skipping kernels that have no PTX\n"
                              : "cudasim: skipping all kernels\n");
  if (!function.module->is_torchs() || device.says_why) trace_skipped(function.name);
  device.status->events |= SKIPPED_KERNEL;
  forget_contents();
  spend(100);  // or a loop of launches would have no end
}

}  // namespace

bool last_launch_had_ptx;
std::string* launches;

const Kernel* Function::kernel() {
  if (!device.runs_kernels) return nullptr;
  if (decoded) return decoded;
  const Kernel* found = kernel_named(*module, name);
  if (!found) return nullptr;
  variables.clear();
  for (uint32_t variable : found->variables)
    variables.push_back(module->address_of(&found->strings[variable]));
  return decoded = found;
}

uint32_t Function::static_shared_bytes() {
  return kernel() ? decoded->shared_bytes - decoded->shared_gaps.count * SHARED_GAP_BYTES : 0;
}

uint32_t Function::max_threads() { return kernel() ? decoded->max_threads : MAX_THREADS; }

int Function::dynamic_shared_limit() {
  if (max_dynamic_shared_bytes >= 0) return max_dynamic_shared_bytes;
  return SHARED_BYTES - std::min(SHARED_BYTES, static_shared_bytes());
}

Error Function::set_dynamic_shared_limit(int bytes) {
  if (bytes < 0 || bytes + static_shared_bytes() > OPT_IN_SHARED_BYTES) return INVALID_VALUE;
  max_dynamic_shared_bytes = bytes;
  return SUCCESS;
}

int Function::blocks_per_multiprocessor(int threads, size_t dynamic_shared_bytes) {
  if (threads <= 0 || uint32_t(threads) > max_threads() ||
      dynamic_shared_bytes > OPT_IN_SHARED_BYTES)
    return 0;
  uint32_t shared = RESERVED_SHARED_BYTES + static_shared_bytes() + dynamic_shared_bytes;
  return std::min({MAX_BLOCKS_PER_MULTIPROCESSOR, SHARED_BYTES_PER_MULTIPROCESSOR / shared,
                   MAX_THREADS_PER_MULTIPROCESSOR / ((threads + WARP - 1) / WARP * WARP)});
}

Site Function::site(const Geometry& geometry) {
  Site found{name, geometry};
  if (kernel() && decoded->place) {
    const Place& place = decoded->places[decoded->place];
    found.file = &decoded->strings[place.file];
    found.line = place.line;
  }
  return found;
}

Error Function::launch(const Geometry& geometry, void* stream, void** pointers,
                       const char* packed) {
  auto [grid, block, dynamic_shared_bytes] = geometry;
  last_launch_had_ptx = module->has_ptx();
  if (Error error = check_launch(*this, grid, block, dynamic_shared_bytes)) {
    print(report_text("refused a launch with " + text_of(geometry), site(geometry)));
    device.status->events |= REFUSED_LAUNCH;
    return error;
  }
  check_stream(stream, site(geometry));
  if (!kernel()) {
    if (!device.runs_kernels || !fill_as_torch(name, pointers)) skip_kernel(*this);
    return SUCCESS;
  }
  if (launches) launches->append(name).push_back('\n');
  std::string parameters(decoded->parameter_bytes, '\0');
  void** next = pointers;
  for (const Parameter& parameter : decoded->parameters)
    memcpy(&parameters[parameter.offset], packed ? packed + parameter.offset : *next++,
           parameter.bytes);
  std::vector<const Allocation*> given = pointed_to(parameters);
  auto is_reserved = [](const Allocation* one) { return one->is_reserved; };
  bool is_sampled = std::any_of(given.begin(), given.end(), is_reserved);
  // Sampling would leave most of a tensor unfilled, and the next kernel nothing known to read.
  if (is_sampled && fill_as_torch(name, pointers)) return SUCCESS;
  is_sampled &= grid.x > 2 || grid.y > 2 || grid.z > 2;
  static Order& order = *new Order;
  Trace* trace = trace_of(*decoded, name);
  if (trace) trace->launches++;
  Launch launch{*decoded,
                name,
                grid,
                block,
                uint32_t(decoded->shared_bytes + dynamic_shared_bytes),
                parameters,
                variables.data(),
                order,
                trace,
                is_sampled};
  device.status->events |= LAUNCHED | is_sampled * SAMPLED;
  for (const Allocation* one : given) {
    Site* writer = one->is_reserved ? nullptr : &one->span_at(one->start).shadow->writer;
    if (writer && !writer->kernel) *writer = launch.site(decoded->store_place);
  }
  run(launch);
  if (is_sampled) forget_contents();
  return SUCCESS;
}

}  // namespace cudasim
