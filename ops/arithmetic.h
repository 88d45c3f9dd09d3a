#pragma once

#include "tally/ndarray/ndarray.h"

namespace tally {

// Two arrays must have one type, or float32 and bfloat16, and their shapes broadcast as in NumPy.
// Integers wrap around, and cannot be divided.
NDArray Add(const NDArray& a, const NDArray& b, const Name& name = {});
NDArray Subtract(const NDArray& a, const NDArray& b, const Name& name = {});
NDArray Multiply(const NDArray& a, const NDArray& b, const Name& name = {});
NDArray Divide(const NDArray& a, const NDArray& b, const Name& name = {});

// These reuse the memory of temporaries: `x * 2 + y * 3 + z` takes two buffers.
NDArray operator+(Operand a, Operand b);
NDArray operator-(Operand a, Operand b);
NDArray operator*(Operand a, Operand b);
NDArray operator/(Operand a, Operand b);
NDArray operator-(Operand x);

// The number takes the array's type. An integer type must hold it exactly.
NDArray operator+(Operand x, double number);
NDArray operator-(Operand x, double number);
NDArray operator*(Operand x, double number);
NDArray operator/(Operand x, double number);
NDArray operator+(double number, Operand x);
NDArray operator-(double number, Operand x);
NDArray operator*(double number, Operand x);
NDArray operator/(double number, Operand x);

}  // namespace tally
