#include "rlops/cc/glue/thread_limit.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace rlops {
namespace {

uint64_t PopVarint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const uint8_t byte = bytes.front();
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 127u} << shift;
    if (byte < 128) break;
  }
  return value;
}

// ConfigProto's field 2, intra_op_parallelism_threads. Only field 1, a map, is written before it.
int IntraOpSetting(std::string_view proto) {
  constexpr uint64_t kDeviceCount = 1 << 3 | 2, kIntraOp = 2 << 3;
  while (!proto.empty()) {
    const uint64_t tag = PopVarint(proto), value = PopVarint(proto);
    if (tag != kDeviceCount) return tag == kIntraOp ? static_cast<int32_t>(value) : 0;
    proto.remove_prefix(std::min<uint64_t>(value, proto.size()));
  }
  return 0;
}

int Processors() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return sysconf(_SC_NPROCESSORS_ONLN);
}

}  // namespace

int ThreadLimit(TF_OpKernelContext* context) {
  // Constant folding runs kernels on stand-in devices, where asking for the settings would crash.
  const TF_StringView device = TF_GetDeviceName(context);
  if (std::string_view(device.data, device.len).substr(0, 5) != "/job:") return 1;
  const Owned<TF_Buffer, TF_DeleteBuffer> config(TF_NewBuffer());
  TF_GetSerializedConfigProto(context, config.get(), NewStatus().get());
  int limit = IntraOpSetting({static_cast<const char*>(config->data), config->length});
  if (const char* text = std::getenv("TF_NUM_INTRAOP_THREADS"); text && limit == 0) {
    limit = std::atoi(text);
  }
  return std::clamp(limit == 0 ? Processors() : limit, 1, 256);
}

}  // namespace rlops
