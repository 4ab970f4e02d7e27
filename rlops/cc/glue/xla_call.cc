#include "rlops/cc/glue/xla_call.h"

#include <dlfcn.h>

#include <algorithm>

namespace rlops {
namespace {

Dims DimsOf(const ffi::Buffer& buffer) {
  Dims dims;
  dims.rank = buffer.rank;
  for (int i = 0; i < dims.rank && i < kMaxRank; ++i) dims.sizes[i] = buffer.dims[i];
  return dims;
}

bool Matches(const ffi::Buffer& buffer, const Dims& dims) {
  bool same = buffer.rank == dims.rank;
  for (int i = 0; same && i < dims.rank; ++i) same = buffer.dims[i] == dims.sizes[i];
  return same;
}

// xla::CustomCallTargetRegistry's Global() and Register(name, function, platform).
constexpr char kRegistry[] = "_ZN3xla24CustomCallTargetRegistry6GlobalEv";
constexpr char kRegister[] =
    "_ZN3xla24CustomCallTargetRegistry8RegisterERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaI"
    "cEEEPvS8_";

// A constant std::string of libstdc++, which that symbol's name promises. The wheels are built with
// another C++ library, whose strings are laid out differently.
struct GnuString {
  const char* data;
  size_t size;
  size_t capacity = size, unused = 0;
};

// Null unless TensorFlow exports an interface that begins as `ffi::Api` does. That of 2.16 and 2.17
// is shorter and states no version, so its size is read first.
const ffi::Api* FindApi() {
  const auto get = reinterpret_cast<const ffi::Api* (*)()>(FindInTensorFlow("XLA_FFI_GetApi"));
  const ffi::Api* api = get ? get() : nullptr;
  if (!api || api->header.struct_size < sizeof(ffi::Api)) return nullptr;
  return api->version.major == ffi::kMajorVersion ? api : nullptr;
}

}  // namespace

XlaCall XlaCall::From(const ffi::CallFrame& frame) {
  XlaCall call;
  if (frame.attributes.size != 1 || frame.inputs.size > kMaxInputs ||
      frame.outputs.size > kMaxOutputs) {
    return call;  // With no buffers, it is refused.
  }
  const auto* options = static_cast<const ffi::Scalar*>(frame.attributes.values[0]);
  call.options = *static_cast<const int64_t*>(options->value);
  call.input_count = frame.inputs.size;
  call.output_count = frame.outputs.size;
  for (int i = 0; i < call.input_count; ++i) call.inputs[i] = *frame.inputs.buffers[i];
  for (int i = 0; i < call.output_count; ++i) call.outputs[i] = *frame.outputs.buffers[i];
  return call;
}

bool XlaCall::Bind(Op op, Call& call) const {
  const Spec& spec = SpecOf(op);
  int position = 0;
  for (int i = 0, count = spec.input_count(); i < count; ++i) {
    if (spec.inputs[i].optional && !(options & (kFirstInput << i))) continue;
    if (position == input_count) return call.Refuse("XLA passed too few inputs");
    const ffi::Buffer& input = inputs[position++];
    if (!call.SetInput(i, input.data, DimsOf(input))) return false;
  }
  if (!call.Finish()) return false;
  for (int i = 0, count = spec.output_count(); i < count; ++i) {
    if (i == output_count || !Matches(outputs[i], call.OutputDims(i))) {
      return call.Refuse("XLA made results of other shapes than the op's");
    }
    call.operands.outputs[i] = outputs[i].data;
  }
  call.operands.wide_actions = options & kWideIndices;
  call.operands.flag = options & kFlag;
  return true;
}

bool AnswerVersion(ffi::CallFrame& frame) {
  ffi::Extension* question = frame.header.extension;
  if (!question || question->type != ffi::kMetadataExtension) return false;
  ffi::Metadata& answer = *reinterpret_cast<ffi::MetadataExtension*>(question)->metadata;
  // An older XLA refuses any version after its own, and a newer one says which it still accepts.
  const int minor = std::min(FindApi()->version.minor, ffi::kMinorVersion);
  answer.version = {{sizeof(ffi::Version)}, ffi::kMajorVersion, minor};
  answer.traits = 0;
  return true;
}

ffi::Error* NewError(const ffi::CallFrame& frame, int code, const std::string& message) {
  ffi::CreateErrorArguments arguments{{sizeof arguments}, message.c_str(), code};
  return frame.api->create_error(&arguments);
}

void* FindInTensorFlow(const char* symbol) {
#ifdef __APPLE__
  return dlsym(RTLD_DEFAULT, symbol);
#else
  // Python loads it privately. A search from it also covers the framework library.
  static void* const library = dlopen("libtensorflow_cc.so.2", RTLD_LAZY | RTLD_NOLOAD);
  return library ? dlsym(library, symbol) : nullptr;
#endif
}

bool RegisterHandler(std::string_view name, std::string_view platform, ffi::Handler* handler) {
  const ffi::Api* api = FindApi();
  if (!api) return false;
  ffi::RegisterArguments arguments{
      {sizeof arguments}, {name.data(), name.size()}, {platform.data(), platform.size()}};
  arguments.execute = handler;
  ffi::DestroyErrorArguments refusal{{sizeof refusal}, api->register_handler(&arguments)};
  if (refusal.error) api->destroy_error(&refusal);
  return !refusal.error;
}

bool RegisterPlainly(std::string_view name, void (*handler)(void*, void**)) {
  using Register = void (*)(void*, const GnuString&, void*, const GnuString&);
  const auto registry = reinterpret_cast<void* (*)()>(FindInTensorFlow(kRegistry));
  const auto add = reinterpret_cast<Register>(FindInTensorFlow(kRegister));
  if (!registry || !add) return false;
  add(registry(), {name.data(), name.size()}, reinterpret_cast<void*>(handler), {"Host", 4});
  return true;
}

}  // namespace rlops
