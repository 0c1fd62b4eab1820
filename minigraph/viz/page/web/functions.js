// The functions that kernels call, under the names that they have in C.

const INFINITY = Infinity;
const {
  abs: mg_abs, acos: mg_acos, acosh: mg_acosh, asin: mg_asin, asinh: mg_asinh, atan: mg_atan, atan2: mg_atan2,
  atanh: mg_atanh, cos: mg_cos, cosh: mg_cosh, exp: mg_exp, exp: mg_exp_negative, expm1: mg_expm1, floor: mg_floor,
  hypot: mg_hypot, log: mg_log, log: mg_log_normal, log10: mg_log10, log1p: mg_log1p, log2: mg_log2, max: mg_max,
  min: mg_min, sin: mg_sin, sinh: mg_sinh, sqrt: mg_sqrt, tan: mg_tan, tanh: mg_tanh,
} = Math;

const mg_pow = (x, y) => (x === 1 || (x === -1 && Math.abs(y) === Infinity) ? 1 : x ** y); // JavaScript says NaN there
const mg_copysign = (x, y) => (y < 0 || Object.is(y, -0) ? -Math.abs(x) : Math.abs(x));
const mg_rint = (x) => (Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x)); // a tie goes to the even side
const mg_remainder = (x, y) => (x % y) + (x % y && x % y < 0 !== y < 0 ? y : 0);
const mg_floor_divide = (x, y) => (y ? Math.round((x - mg_remainder(x, y)) / y) : x / y);
const mg_sigmoid = (x) => (x >= 0 ? 1 : Math.exp(x)) / (1 + Math.exp(-Math.abs(x)));
const mg_softplus = (x) => Math.max(x, 0) + Math.log1p(Math.exp(-Math.abs(x)));
const mg_tanh_slope = (x) => 4 * mg_sigmoid(2 * x) * mg_sigmoid(-2 * x);
const mg_gelu_tanh = (x) => (x < -800 ? 0 : x * mg_sigmoid(2 * Math.sqrt(2 / Math.PI) * (x + 0.044715 * x ** 3)));
const mg_normal_cdf = (x) => (x < -2 * Math.SQRT2 ? erfTail(-x / Math.SQRT2) : 1 + mg_erf(x / Math.SQRT2)) / 2;

// Near 0, a series whose terms all have one sign.
function mg_erf(x) {
  if (Math.abs(x) > 2) return Math.sign(x) * (1 - erfTail(Math.abs(x)));
  let sum = 0;
  for (let n = 0, term = x; n < 40; n++, term *= (2 * x * x) / (2 * n + 1)) sum += term;
  return (2 / Math.sqrt(Math.PI)) * Math.exp(-x * x) * sum;
}

// 1 − erf(x) from 2 on, by Laplace's continued fraction.
function erfTail(x) {
  let below = x;
  for (let n = 80; n > 0; n--) below = x + n / 2 / below;
  return Math.exp(-x * x) / Math.sqrt(Math.PI) / below;
}
