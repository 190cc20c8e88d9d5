// The layers of cifar10_full below its dense one, and their gradient, as two calls for XLA.
// The third convolution's 64 features are taken as two convolutions of 32.
#include <atomic>

#include "first_layer.h"
#include "windows.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

constexpr int IMAGE = 32 * 32 * 3;    // floats
constexpr int KERNEL = 5 * 5 * 64;    // vectors
static std::atomic<bool> is_waiting;  // `backward` reads what `forward` kept, so they take turns

using In = ffi::Buffer<ffi::F32>;
using Out = ffi::ResultBuffer<ffi::F32>;

static ffi::Error forward(In images, In first, In kernels, In biases, Out features) {
  if (is_waiting.exchange(true)) return ffi::Error::Internal("Train one seed at a time.");
  const V* bias = (V*)biases.typed_data();
  const V* kernel = (V*)kernels.typed_data();
  both_ways<5, 8, of_kernel>(kernel, m.u);
  FOR(n, BATCH) {
    frame(images.typed_data() + IMAGE * n);
    first_layer((V*)first.typed_data(), bias, m.pooled1[n], m.winner[n]);
    coming(m.pooled1[n + 1], m.winner[n + 1], m.pooled2[n], m.normed2[n],
           images.typed_data() + IMAGE * (n + 1));
    normalise<16, false>(m.pooled1[n], m.in);
    convolve<16>(m.in, m.u, bias + 2, m.active2[n]);
    average<16>(m.out, m.pooled2[n], 2);
    normalise<8, false>(m.pooled2[n], m.normed2[n]);
  }
  FOR(half, 2) {
    both_ways<5, 8, of_kernel>(kernel + KERNEL * (1 + half), m.u);
    for (int n = 0; n < BATCH; n += 4) {
      coming(m.normed2[n + 4], nullptr);
      convolve<8>(m.normed2[n], m.u, bias + 4 + 2 * half, m.active3[half][n]);
      FOR(i, 4)
        average<8>(m.out + 128 * i, (V*)features->typed_data() + 64 * (n + i) + 2 * half, 4);
    }
  }
  return ffi::Error::Success();
}

static ffi::Error backward(In images, In turned, In dfeatures, Out dfirst, Out dkernels,
                           Out dbiases) {
  V dbias[8] = {};
  auto begin = [&](int k) {
    both_ways<5, 8, of_kernel>((V*)turned.typed_data() + KERNEL * k, m.u);
    FOR(i, 64 * MATRIX) m.du[i] = ZERO;
  };
  auto end = [&](int k) {
    both_ways<8, 5, of_kernel_transposed>(m.du, (V*)dkernels->typed_data() + KERNEL * k);
  };
  memset(m.first, 0, sizeof m.first);
  FOR(half, 2) {
    begin(1 + half);
    for (int n = 0; n < BATCH; n += 4) {
      FOR(i, 4)
        average_back<8>((V*)dfeatures.typed_data() + 64 * (n + i) + 2 * half, 4, m.out + 128 * i);
      coming(m.dnormed2[n], m.normed2[n + 4]);
      convolve_back<8>(m.normed2[n], m.u, m.active3[half][n], m.du, dbias + 4 + 2 * half,
                       m.dnormed2[n], half);
    }
    end(1 + half);
  }
  begin(0);
  FOR(n, BATCH) {
    coming(m.pooled1[n + 1], m.winner[n], m.pooled2[n + 1], m.dnormed2[n + 1],
           images.typed_data() + IMAGE * n);
    normalise<8, true>(m.pooled2[n], m.in);
    normalise_back<8>(m.pooled2[n], m.dnormed2[n], m.in);
    average_back<16>(m.in, 2, m.out);
    normalise<16, true>(m.pooled1[n], m.in);
    convolve_back<16>(m.in, m.u, m.active2[n], m.du, dbias + 2, m.out, false);
    normalise_back<16>(m.pooled1[n], m.out, m.in);
    V sum[2] = {};
    FOR(i, 256)
      UNROLLED(h, 2) {
        V& g = m.in[2 * i + h];
        g = _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(m.pooled1[n][2 * i + h], ZERO, _CMP_GT_OQ), g);
        sum[h] += g;
      }
    FOR(h, 2) dbias[h] += sum[h];
    frame(images.typed_data() + IMAGE * n);
    first_layer_back((float*)m.in, m.winner[n][0]);
  }
  memcpy(dfirst->typed_data(), m.first, sizeof m.first);
  end(0);
  memcpy(dbiases->typed_data(), dbias, sizeof dbias);
  is_waiting = false;
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(Forward, forward,
                              ffi::Ffi::Bind().Arg<In>().Arg<In>().Arg<In>().Arg<In>().Ret<In>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    Backward, backward,
    ffi::Ffi::Bind().Arg<In>().Arg<In>().Arg<In>().Ret<In>().Ret<In>().Ret<In>());
