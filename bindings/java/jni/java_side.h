// What the native methods need from the JVM. Whatever fails there throws JavaThrows.
#pragma once

#include <jni.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bindings/java/jni/bridge.h"
#include "tally/c_api.h"

namespace tally::jni {

inline constexpr jint kJniVersion = JNI_VERSION_10;

// Finds the binding's classes, and gives tally.Native its `methods`.
void Connect(JavaVM* vm, std::span<const JNINativeMethod> methods);

// Raises the Java exception that fits `status`, unless that is kTallyOk.
void Check(JNIEnv* env, TallyStatus status);

// The JVM keeps a native method's arguments reachable, so the Cleaner cannot release this handle
// before the method returns.
TallyHandle HandleOf(JNIEnv* env, Resource* resource);

// Text crosses as bytes, because JNI's strings are not in true UTF-8.
std::string FromJava(JNIEnv* env, jbyteArray text);
std::vector<jlong> FromJava(JNIEnv* env, jlongArray values);
std::vector<jfloat> FromJava(JNIEnv* env, jfloatArray values);
std::vector<std::string> FromJava(JNIEnv* env, Texts* texts);
std::vector<TallyHandle> FromJava(JNIEnv* env, Resources* resources);
jbyteArray ToJava(JNIEnv* env, std::string_view text);
jlongArray ToJava(JNIEnv* env, const std::vector<jlong>& values);
jfloatArray ToJava(JNIEnv* env, const std::vector<jfloat>& values);

// The context of the C API's receivers below, which add to a Java collection. They leave a failure
// pending, for Check.
struct Receiver {
  JNIEnv* env;
  Collection* into;
};
void ReceiveArray(const char* key, TallyArray array, void* receiver);
void ReceiveRow(const TallyAllocation* row, void* receiver);

// A TallyPressureCallback.
bool CollectGarbage(size_t requested_bytes, int32_t attempt, void* context);

}  // namespace tally::jni
