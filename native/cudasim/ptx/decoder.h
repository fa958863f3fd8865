// Turns a kernel's text into a Kernel.
#pragma once

#include "ptx/kernel.h"
#include "ptx/module.h"

namespace cudasim {

// Null where the module has no PTX for it. Throws Unsupported.
const Kernel* kernel_named(Module& module, std::string_view name);

}  // namespace cudasim
