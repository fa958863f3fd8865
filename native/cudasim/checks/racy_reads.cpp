#include "checks/racy_reads.h"

#include "device/status.h"

namespace cudasim {
namespace {

constexpr uint64_t MAX_SAVED_BYTES = 16 << 20;
constexpr size_t MAX_RACY_BYTES = 1 << 16;

}  // namespace

void RacyReads::save(const Span& span) {
  if (span.size > MAX_SAVED_BYTES || device.is_like_a_gpu) return forbid_second_run();
  if (!is_second_run_) saved_.try_emplace(span.data, span.data, span.size);
}

uint32_t RacyReads::add(Race race) {
  races_.push_back(std::move(race));
  return races_.size() - 1;
}

void RacyReads::mark(uint64_t key, RacyByte byte) {
  if (bytes_.size() < MAX_RACY_BYTES) bytes_.try_emplace(key, byte);
}

bool RacyReads::begin_second_run() {
  if (races_.empty()) return false;
  for (uint32_t race = 0; !can_run_again_ && race < races_.size(); race++) confirm(race, nullptr);
  if (!can_run_again_) return false;
  for (auto& [data, bytes] : saved_) bytes.copy(data, bytes.size());
  return is_second_run_ = true;
}

const RacyByte* RacyReads::find(uint64_t key, Moment read, uint32_t met) const {
  auto found = bytes_.find(key);
  if (found == bytes_.end()) return nullptr;
  Moment write = found->second.write;
  if (read.block != write.block) return &found->second;
  bool have_met =
      read.thread / WARP == write.thread / WARP && (write.time < met || read.time < write.time);
  bool races = read.thread != write.thread && read.barriers == write.barriers && !have_met;
  return races ? &found->second : nullptr;
}

void RacyReads::confirm(uint32_t number, const Site* read) const {
  const Race& race = races_[number];
  report_hazard("race", race.access, read ? *read : race.read, race.relation, race.write);
}

}  // namespace cudasim
