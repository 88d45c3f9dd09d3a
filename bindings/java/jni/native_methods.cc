// The native methods of tally.Native: each calls its namesake in the C API.

#include <array>
#include <string>
#include <vector>

#include "bindings/java/jni/java_side.h"

namespace tally::jni {
namespace {

// Calls a function whose last argument receives a `T`.
template <typename T = TallyHandle, typename Function, typename... Arguments>
T ResultOf(JNIEnv* env, Function function, Arguments... arguments) {
  T result{};
  Check(env, function(arguments..., &result));
  return result;
}

void Release(JNIEnv* env, jlong handle) { Check(env, TallyRelease(handle)); }

jlong RuntimeCreate(JNIEnv* env, jint threads, jboolean use_gpu, jint gpu_index, jlong seed,
                    jlong memory_budget, jboolean collect) {
  const TallyRuntimeOptions options{.struct_size = sizeof(options),
                                    .threads = threads,
                                    .use_gpu = use_gpu == JNI_TRUE,
                                    .gpu_index = gpu_index,
                                    .seed = static_cast<uint64_t>(seed),
                                    .memory_budget = static_cast<size_t>(memory_budget),
                                    .on_pressure = collect ? CollectGarbage : nullptr};
  return ResultOf(env, TallyRuntimeCreate, &options);
}

template <typename JavaArray, TallyDType kDType>
jlong ArrayCreate(JNIEnv* env, Resource* runtime, jbyteArray name, JavaArray values,
                  jlongArray shape) {
  const auto elements = FromJava(env, values);
  const std::vector<jlong> sizes = FromJava(env, shape);
  return ResultOf(env, TallyArrayCreate, HandleOf(env, runtime), FromJava(env, name).c_str(),
                  kDType, elements.data(), elements.size(), sizes.data(), sizes.size());
}

jlongArray ArrayShape(JNIEnv* env, Resource* array) {
  const auto info = ResultOf<TallyArrayInfo>(env, TallyArrayDescribe, HandleOf(env, array));
  return ToJava(env, std::vector<jlong>(info.shape, info.shape + info.rank));
}

template <typename T, TallyDType kDType>
auto ArrayRead(JNIEnv* env, Resource* array, jint count) {
  std::vector<T> values(count);
  Check(env, TallyArrayRead(HandleOf(env, array), kDType, values.data(), values.size()));
  return ToJava(env, values);
}

jlong Unary(JNIEnv* env, jint op, Resource* x) {
  return ResultOf(env, TallyUnary, op, HandleOf(env, x));
}

jlong Binary(JNIEnv* env, jint op, Resource* a, Resource* b) {
  return ResultOf(env, TallyBinary, op, HandleOf(env, a), HandleOf(env, b));
}

jlong BinaryWithNumber(JNIEnv* env, jint op, Resource* a, jdouble b) {
  return ResultOf(env, TallyBinaryWithNumber, op, HandleOf(env, a), b);
}

void SetRecording(JNIEnv* /*env*/, jboolean recording) { TallySetRecording(recording); }

jlong Grad(JNIEnv* env, Resource* array) { return ResultOf(env, TallyGrad, HandleOf(env, array)); }

// For a function of one handle, and then of `Numbers`.
template <auto kFunction, typename... Numbers>
void Apply(JNIEnv* env, Resource* resource, Numbers... numbers) {
  Check(env, kFunction(HandleOf(env, resource), numbers...));
}

template <auto kFunction>
void ApplyToFile(JNIEnv* env, Resource* net, jbyteArray path) {
  Check(env, kFunction(HandleOf(env, net), FromJava(env, path).c_str()));
}

jlong NetCreate(JNIEnv* env, jbyteArray name) {
  return ResultOf(env, TallyNetCreate, FromJava(env, name).c_str());
}

void NetInitialize(JNIEnv* env, Resource* net, Resource* runtime) {
  Check(env, TallyNetInitialize(HandleOf(env, net), HandleOf(env, runtime)));
}

jlong NetForward(JNIEnv* env, Resource* net, Resource* x) {
  return ResultOf(env, TallyNetForward, HandleOf(env, net), HandleOf(env, x));
}

jlong SgdCreate(JNIEnv* env, Resource* net, jdouble learning_rate, jdouble momentum) {
  return ResultOf(env, TallySgdCreate, HandleOf(env, net), learning_rate, momentum);
}

jlong AdamCreate(JNIEnv* env, Resource* net, jdouble learning_rate) {
  return ResultOf(env, TallyAdamCreate, HandleOf(env, net), learning_rate);
}

void SaveArrays(JNIEnv* env, jbyteArray path, Texts* keys, Resources* arrays) {
  const std::vector<std::string> texts = FromJava(env, keys);
  std::vector<const char*> pointers;
  pointers.reserve(texts.size());
  for (const std::string& text : texts) pointers.push_back(text.c_str());
  const std::vector<TallyHandle> handles = FromJava(env, arrays);
  Check(env, TallySaveArrays(FromJava(env, path).c_str(), pointers.data(), handles.data(),
                             handles.size()));
}

void LoadArrays(JNIEnv* env, Resource* runtime, jbyteArray path, Collection* into) {
  Receiver receiver{env, into};
  Check(env, TallyLoadArrays(HandleOf(env, runtime), FromJava(env, path).c_str(), ReceiveArray,
                             &receiver));
}

void SetSource(JNIEnv* env, jbyteArray file, jint line) {
  Check(env, TallySetSource(FromJava(env, file).c_str(), line));
}

jlongArray ProfileStats(JNIEnv* env, Resource* runtime) {
  TallyMemoryStats stats{.struct_size = sizeof(stats)};
  Check(env, TallyProfileStats(HandleOf(env, runtime), &stats));
  const std::array<uint64_t, 4> counters = {stats.live_bytes, stats.peak_bytes,
                                            stats.reserved_bytes, stats.allocations};
  return ToJava(env, std::vector<jlong>(counters.begin(), counters.end()));
}

void ProfileRows(JNIEnv* env, Resource* runtime, jboolean at_peak, Collection* into) {
  Receiver receiver{env, into};
  Check(env, TallyProfileRows(HandleOf(env, runtime), at_peak, ReceiveRow, &receiver));
}

jbyteArray ProfileTable(JNIEnv* env, Resource* runtime) {
  const auto keep = [](const char* text, void* into) { *static_cast<std::string*>(into) = text; };
  return ToJava(env, ResultOf<std::string>(env, TallyProfileTable, HandleOf(env, runtime), keep));
}

auto NativeMethods() {
  return std::array{
      NativeMethod<Release>::Named("release"),
      NativeMethod<RuntimeCreate>::Named("runtimeCreate"),
      NativeMethod<ArrayCreate<jfloatArray, kTallyFloat32>>::Named("arrayCreate"),
      NativeMethod<ArrayCreate<jlongArray, kTallyInt64>>::Named("arrayCreate"),
      NativeMethod<ArrayShape>::Named("arrayShape"),
      NativeMethod<ArrayRead<jfloat, kTallyFloat32>>::Named("arrayReadFloats"),
      NativeMethod<ArrayRead<jlong, kTallyInt64>>::Named("arrayReadLongs"),
      NativeMethod<Unary>::Named("unary"),
      NativeMethod<Binary>::Named("binary"),
      NativeMethod<BinaryWithNumber>::Named("binaryWithNumber"),
      NativeMethod<SetRecording>::Named("setRecording"),
      NativeMethod<Apply<TallyAttachGrad>>::Named("attachGrad"),
      NativeMethod<Apply<TallyBackward>>::Named("backward"),
      NativeMethod<Grad>::Named("grad"),
      NativeMethod<NetCreate>::Named("netCreate"),
      NativeMethod<Apply<TallyNetAddDense, jlong, jint>>::Named("netAddDense"),
      NativeMethod<Apply<TallyNetAddDropout, jdouble>>::Named("netAddDropout"),
      NativeMethod<NetInitialize>::Named("netInitialize"),
      NativeMethod<NetForward>::Named("netForward"),
      NativeMethod<SgdCreate>::Named("sgdCreate"),
      NativeMethod<AdamCreate>::Named("adamCreate"),
      NativeMethod<Apply<TallyOptimizerSetLearningRate, jdouble>>::Named("setLearningRate"),
      NativeMethod<Apply<TallyOptimizerStep>>::Named("optimizerStep"),
      NativeMethod<SaveArrays>::Named("saveArrays"),
      NativeMethod<LoadArrays>::Named("loadArrays"),
      NativeMethod<ApplyToFile<TallyNetSave>>::Named("netSave"),
      NativeMethod<ApplyToFile<TallyNetLoad>>::Named("netLoad"),
      NativeMethod<SetSource>::Named("setSource"),
      NativeMethod<ProfileStats>::Named("profileStats"),
      NativeMethod<ProfileRows>::Named("profileRows"),
      NativeMethod<ProfileTable>::Named("profileTable"),
  };
}

}  // namespace
}  // namespace tally::jni

// NOLINTNEXTLINE(readability-identifier-naming): the JVM looks for this name.
JNIEXPORT jint JNI_OnLoad(JavaVM* vm, void* /*reserved*/) {
  try {
    tally::jni::Connect(vm, tally::jni::NativeMethods());
    return tally::jni::kJniVersion;
  } catch (...) {
    return JNI_ERR;
  }
}
