// Holds that work goes to torch's current stream, or to one that has been made to wait.
#pragma once

#include "device/site.h"

namespace cudasim {

// Reports a launch that may overtake the work before it. Throws Stop for another device's stream.
void check_stream(void* stream, const Site& site);
void note_copy();
void note_wait_by_host(bool for_whole_device);
void forget_waits();

}  // namespace cudasim
