#include "bindings/java/jni/java_side.h"

#include <initializer_list>
#include <type_traits>

namespace tally::jni {
namespace {

// Set once, before any native method can be called.
struct {
  JavaVM* vm;
  jclass native;
  jfieldID handle;
  jmethodID raise;
  jmethodID add_array;
  jmethodID add_row;
  jmethodID collect;
} java;

void ThrowIfPending(JNIEnv* env) {
  if (env->ExceptionCheck()) throw JavaThrows();
}

// JNI returns null, with an exception pending, where it fails.
template <typename T>
T* Found(T* result) {
  if (result == nullptr) throw JavaThrows();
  return result;
}

// Null for a thread that is not the JVM's.
JNIEnv* ThisThreadsEnv() {
  void* env = nullptr;
  java.vm->GetEnv(&env, kJniVersion);
  return static_cast<JNIEnv*>(env);
}

// Calls `convert` on each element. A thread may hold only a few local references at once.
template <typename Element, typename Convert>
auto ConvertEach(JNIEnv* env, jobjectArray array, Convert convert) {
  std::vector<std::invoke_result_t<Convert, Element>> results(env->GetArrayLength(array));
  for (jsize i = 0; i < std::ssize(results); ++i) {
    const auto element = static_cast<Element>(env->GetObjectArrayElement(array, i));
    RequireNonNull(env, element);
    results[i] = convert(element);
    env->DeleteLocalRef(element);
  }
  return results;
}

// Calls the static `method` with the collection, `texts` and `numbers`. Returns whether it could.
template <typename... Numbers>
bool AddTo(const Receiver& receiver, jmethodID method, std::initializer_list<const char*> texts,
           Numbers... numbers) {
  JNIEnv* env = receiver.env;
  if (env->ExceptionCheck() || env->PushLocalFrame(static_cast<jint>(texts.size())) != 0) {
    return false;
  }
  try {
    std::vector<jvalue> arguments = {{.l = receiver.into}};
    for (const char* text : texts) arguments.push_back({.l = ToJava(env, text)});
    (arguments.push_back({.j = static_cast<jlong>(numbers)}), ...);
    env->CallStaticVoidMethodA(java.native, method, arguments.data());
  } catch (const JavaThrows&) {
    // It stays pending.
  }
  const bool added = !env->ExceptionCheck();
  env->PopLocalFrame(nullptr);
  return added;
}

}  // namespace

void Connect(JavaVM* vm, std::span<const JNINativeMethod> methods) {
  java.vm = vm;
  JNIEnv* env = Found(ThisThreadsEnv());
  java.native =
      static_cast<jclass>(Found(env->NewGlobalRef(Found(env->FindClass("tally/Native")))));
  java.handle = Found(env->GetFieldID(Found(env->FindClass("tally/Resource")), "handle", "J"));
  const auto method = [&](const char* name, const char* signature) {
    return Found(env->GetStaticMethodID(java.native, name, signature));
  };
  java.raise = method("raise", "(I[B)V");
  java.add_array = method("addArray", "(Ljava/util/Collection;[BJ)V");
  java.add_row = method("addRow", "(Ljava/util/Collection;[B[B[B[BJJ)V");
  java.collect = method("collect", "(I)Z");
  env->RegisterNatives(java.native, methods.data(), static_cast<jint>(methods.size()));
  ThrowIfPending(env);
}

void Check(JNIEnv* env, TallyStatus status) {
  ThrowIfPending(env);  // From a callback.
  if (status == kTallyOk) return;
  env->CallStaticVoidMethod(java.native, java.raise, status, ToJava(env, TallyLastError()));
  throw JavaThrows();
}

TallyHandle HandleOf(JNIEnv* env, Resource* resource) {
  return env->GetLongField(resource, java.handle);
}

std::string FromJava(JNIEnv* env, jbyteArray text) {
  const jsize size = env->GetArrayLength(text);
  std::string copy(size, '\0');
  env->GetByteArrayRegion(text, 0, size, reinterpret_cast<jbyte*>(copy.data()));
  return copy;
}

std::vector<jlong> FromJava(JNIEnv* env, jlongArray values) {
  std::vector<jlong> copy(env->GetArrayLength(values));
  env->GetLongArrayRegion(values, 0, static_cast<jsize>(copy.size()), copy.data());
  return copy;
}

std::vector<jfloat> FromJava(JNIEnv* env, jfloatArray values) {
  std::vector<jfloat> copy(env->GetArrayLength(values));
  env->GetFloatArrayRegion(values, 0, static_cast<jsize>(copy.size()), copy.data());
  return copy;
}

std::vector<std::string> FromJava(JNIEnv* env, Texts* texts) {
  return ConvertEach<jbyteArray>(env, texts, [&](jbyteArray text) { return FromJava(env, text); });
}

std::vector<TallyHandle> FromJava(JNIEnv* env, Resources* resources) {
  return ConvertEach<Resource*>(env, resources, [&](Resource* one) { return HandleOf(env, one); });
}

jbyteArray ToJava(JNIEnv* env, std::string_view text) {
  const auto size = static_cast<jsize>(text.size());
  jbyteArray copy = Found(env->NewByteArray(size));
  env->SetByteArrayRegion(copy, 0, size, reinterpret_cast<const jbyte*>(text.data()));
  return copy;
}

jlongArray ToJava(JNIEnv* env, const std::vector<jlong>& values) {
  const auto size = static_cast<jsize>(values.size());
  jlongArray copy = Found(env->NewLongArray(size));
  env->SetLongArrayRegion(copy, 0, size, values.data());
  return copy;
}

jfloatArray ToJava(JNIEnv* env, const std::vector<jfloat>& values) {
  const auto size = static_cast<jsize>(values.size());
  jfloatArray copy = Found(env->NewFloatArray(size));
  env->SetFloatArrayRegion(copy, 0, size, values.data());
  return copy;
}

void ReceiveArray(const char* key, TallyArray array, void* receiver) {
  if (!AddTo(*static_cast<Receiver*>(receiver), java.add_array, {key}, array)) TallyRelease(array);
}

void ReceiveRow(const TallyAllocation* row, void* receiver) {
  AddTo(*static_cast<Receiver*>(receiver), java.add_row,
        {row->scope, row->name, row->role, row->source}, row->requested_bytes, row->actual_bytes);
}

bool CollectGarbage(size_t /*requested_bytes*/, int32_t attempt, void* /*context*/) {
  JNIEnv* env = ThisThreadsEnv();
  if (env == nullptr || env->ExceptionCheck()) return false;
  const bool hopeful = env->CallStaticBooleanMethod(java.native, java.collect, attempt);
  return !env->ExceptionCheck() && hopeful;
}

}  // namespace tally::jni
