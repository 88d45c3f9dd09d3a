// Turns plain C++ functions into the native methods of the Java class tally.Native.
#pragma once

#include <jni.h>

#include <new>
#include <string>
#include <string_view>
#include <type_traits>

namespace tally::jni {

// References to instances of particular Java classes.
struct Resource : _jobject {};
struct Collection : _jobject {};
struct Resources : _jobjectArray {};
struct Texts : _jobjectArray {};

// Unwinds to the JVM, which has an exception pending.
struct JavaThrows {};

template <typename T>
consteval std::string_view TypeCode() {
  if (std::is_same_v<T, void>) return "V";
  if (std::is_same_v<T, jboolean>) return "Z";
  if (std::is_same_v<T, jint>) return "I";
  if (std::is_same_v<T, jlong>) return "J";
  if (std::is_same_v<T, jdouble>) return "D";
  if (std::is_same_v<T, jbyteArray>) return "[B";
  if (std::is_same_v<T, jlongArray>) return "[J";
  if (std::is_same_v<T, jfloatArray>) return "[F";
  if (std::is_same_v<T, Resource*>) return "Ltally/Resource;";
  if (std::is_same_v<T, Collection*>) return "Ljava/util/Collection;";
  if (std::is_same_v<T, Resources*>) return "[Ltally/Resource;";
  if (std::is_same_v<T, Texts*>) return "[[B";
  throw "no Java type is known for T";
}

inline void ThrowInJava(JNIEnv* env, const char* type, const char* message) {
  if (jclass found = env->FindClass(type)) env->ThrowNew(found, message);
}

template <typename T>
void RequireNonNull(JNIEnv* env, T argument) {
  if constexpr (std::is_pointer_v<T>) {
    if (argument != nullptr) return;
    ThrowInJava(env, "java/lang/NullPointerException", "an argument to Tally is null");
    throw JavaThrows();
  }
}

template <auto kFunction>
struct NativeMethod;

// The signature comes from the function's type, so the JVM refuses to load a library that does not
// match its Java declarations.
template <typename Result, typename... Arguments, Result (*kFunction)(JNIEnv*, Arguments...)>
struct NativeMethod<kFunction> {
  static JNINativeMethod Named(const char* name) {
    static std::string signature =
        (std::string("(") += ... += TypeCode<Arguments>()).append(")").append(TypeCode<Result>());
    return {const_cast<char*>(name), signature.data(), reinterpret_cast<void*>(&Call)};
  }

  static Result Call(JNIEnv* env, jclass /*type*/, Arguments... arguments) noexcept {
    try {
      (RequireNonNull(env, arguments), ...);
      return kFunction(env, arguments...);
    } catch (const JavaThrows&) {
      return Result();
    } catch (const std::bad_alloc&) {
      ThrowInJava(env, "java/lang/OutOfMemoryError", "the native heap is out of memory");
      return Result();
    }
  }
};

}  // namespace tally::jni
