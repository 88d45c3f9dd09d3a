#pragma once

#include "tally/ndarray/ndarray.h"

namespace tally {

// Comparisons give bool. Two arrays must have one type, which may be any, or float32 and bfloat16,
// and their shapes broadcast. NaN is unequal to everything, and neither less nor greater.
NDArray Equal(const NDArray& a, const NDArray& b, const Name& name = {});
NDArray NotEqual(const NDArray& a, const NDArray& b, const Name& name = {});
NDArray Less(const NDArray& a, const NDArray& b, const Name& name = {});
NDArray LessEqual(const NDArray& a, const NDArray& b, const Name& name = {});
NDArray Greater(const NDArray& a, const NDArray& b, const Name& name = {});
NDArray GreaterEqual(const NDArray& a, const NDArray& b, const Name& name = {});

// Beside float32, the number is rounded to float32. Beside integers it keeps its value: all of a
// uint8 array is less than 300, and none of it equals 2.5.
NDArray Equal(const NDArray& x, double number, const Name& name = {});
NDArray NotEqual(const NDArray& x, double number, const Name& name = {});
NDArray Less(const NDArray& x, double number, const Name& name = {});
NDArray LessEqual(const NDArray& x, double number, const Name& name = {});
NDArray Greater(const NDArray& x, double number, const Name& name = {});
NDArray GreaterEqual(const NDArray& x, double number, const Name& name = {});

// Of any type. It gives bool.
NDArray IsNan(const NDArray& x, const Name& name = {});

// There is no == or !=, which could be taken to compare the handles.
NDArray operator<(Operand a, Operand b);
NDArray operator<=(Operand a, Operand b);
NDArray operator>(Operand a, Operand b);
NDArray operator>=(Operand a, Operand b);
NDArray operator<(Operand x, double number);
NDArray operator<=(Operand x, double number);
NDArray operator>(Operand x, double number);
NDArray operator>=(Operand x, double number);
NDArray operator<(double number, Operand x);
NDArray operator<=(double number, Operand x);
NDArray operator>(double number, Operand x);
NDArray operator>=(double number, Operand x);

// `a` where the bool `condition` holds, else `b`. The three shapes broadcast. `a` and `b` have one
// type, which may be any, and which a number takes. What is not chosen gets a gradient of zero.
NDArray Where(const NDArray& condition, const NDArray& a, const NDArray& b, const Name& name = {});
NDArray Where(const NDArray& condition, const NDArray& a, double b, const Name& name = {});
NDArray Where(const NDArray& condition, double a, const NDArray& b, const Name& name = {});

}  // namespace tally
