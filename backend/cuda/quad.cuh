#pragma once

#include <cstdint>

#include "tally/backend/cuda/threads.cuh"

namespace tally::internal {

// Neighbouring elements, which move in accesses of up to 16 bytes where their address allows.
template <typename T>
struct alignas(sizeof(T) < 4 ? kQuadSize * sizeof(T) : 16) Quad {
  __device__ T& operator[](int i) { return elements[i]; }
  __device__ T operator[](int i) const { return elements[i]; }

  T elements[kQuadSize];
};

template <typename T>
__device__ bool IsWholeQuad(const T* first, int64_t left, int64_t stride) {
  return left >= kQuadSize && stride == 1 &&
         reinterpret_cast<uintptr_t>(first) % alignof(Quad<T>) == 0;
}

// The array has `left` elements from `first` on. Those that it lacks read as zero.
template <typename T>
__device__ Quad<T> LoadQuad(const T* first, int64_t left, int64_t stride = 1) {
  if (IsWholeQuad(first, left, stride)) return *reinterpret_cast<const Quad<T>*>(first);
  Quad<T> quad;
  for (int i = 0; i < kQuadSize; ++i) quad[i] = i < left ? first[i * stride] : T();
  return quad;
}

template <typename T>
__device__ void StoreQuad(const Quad<T>& quad, T* first, int64_t left, int64_t stride = 1) {
  if (IsWholeQuad(first, left, stride)) {
    *reinterpret_cast<Quad<T>*>(first) = quad;
    return;
  }
  for (int i = 0; i < kQuadSize; ++i) {
    if (i < left) first[i * stride] = quad[i];
  }
}

template <typename To, typename Function, typename... From>
__device__ Quad<To> MapQuads(const Function& function, const Quad<From>&... values) {
  Quad<To> results;
  for (int i = 0; i < kQuadSize; ++i) results[i] = function(values[i]...);
  return results;
}

// These two share the quads of `size` elements among threads, and call body(first, left) for each.

template <typename Body>
__device__ void ForEachQuadInGrid(int64_t size, Body body) {
  for (int64_t i = ThreadInGrid() * kQuadSize; i < size; i += ThreadsInGrid() * kQuadSize) {
    body(i, size - i);
  }
}

template <typename Body>
__device__ void ForEachQuadInTeam(Teams teams, int64_t size, Body body) {
  for (int64_t i = PlaceInTeam(teams) * kQuadSize; i < size; i += teams.size * kQuadSize) {
    body(i, size - i);
  }
}

}  // namespace tally::internal
