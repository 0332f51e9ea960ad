/* Elementary functions built only from operations that IEEE 754 defines exactly. The C library's
 * differ in their last bit between versions and CPUs, which would reach the logits. */
#pragma once

double exact_exp(double x);
double exact_log(double x);
/* For a positive base. */
double exact_pow(double base, double exponent);
/* For angles up to 2^31 in size. */
void exact_sincos(double angle, double *sine, double *cosine);
double exact_erf(double x);
