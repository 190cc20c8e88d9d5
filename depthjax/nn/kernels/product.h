// The matrix product behind every convolution.
//
// The right factor is cut into panels of a few vectors' width. A tile of the result, a few rows of
// one panel, is summed in registers: each step broadcasts one float from each row of the left
// factor, and multiplies it by one row of the panel. Since the left factor is read a float at a
// time, its entries may lie anywhere, and a convolution need not copy its windows out of the image.
#pragma once

#include "prefetcher.h"
#include "simd.h"

namespace depthjax {

// Products write whole tiles, so the dense matrices below have room for a multiple of these rows.
constexpr int kShortTileRows = 4;

// Returns the vectors in the next panel, when `remaining` vectors of columns are left.
constexpr Index panel_vectors(Index remaining) {
  if (kVectorRegisters == 32) return std::min<Index>(remaining, 4);
  return remaining <= 3 ? remaining : 2;
}

// Returns the rows in a tile, so that its sums and one row of the panel fit in the registers.
constexpr int tile_rows(int vectors) {
  if (kVectorRegisters == 32) return vectors == 4 ? 6 : 8;
  return vectors == 1 ? 8 : vectors == 2 ? 6 : 4;
}

// A left factor's row consists of segments, each of `length` floats that lie `step()` apart.
struct RowMajor {
  const float* data;
  Index stride, length;

  const float* row(Index index) const { return data + index * stride; }
  static constexpr Index segment_count() { return 1; }
  static constexpr Index segment(Index) { return 0; }
  static constexpr Index step() { return 1; }
};

struct ColumnMajor {
  const float* data;
  Index stride, length;

  const float* row(Index index) const { return data + index; }
  static constexpr Index segment_count() { return 1; }
  static constexpr Index segment(Index) { return 0; }
  Index step() const { return stride; }
};

// A list of positions in an array.
struct Offsets {
  const Index* values;
  Index count;
};

// A left factor whose rows and segments start at listed offsets.
struct Gathered {
  const float* data;
  Offsets rows, segments;
  Index stride, length;

  const float* row(Index index) const {
    return data + rows.values[std::min(index, rows.count - 1)];
  }
  Index segment_count() const { return segments.count; }
  Index segment(Index index) const { return segments.values[index]; }
  Index step() const { return stride; }
};

// A right factor. Its rows can be read up to a whole number of vectors.
struct RightFactor {
  const float* data;
  Index rows, columns;
  Index stride = 0;  // 0 if it was laid out by `pack_panels`
};

// A row-major result, to which the product is added or which it replaces.
template <bool kAdds>
struct DenseResult {
  float* data;
  Index stride, rows;

  static constexpr bool adds() { return kAdds; }
  static constexpr bool has_row(Index) { return true; }
  float* row(Index index) const { return data + index * stride; }
  Index row_count() const { return rows; }
};

// A result whose rows start at listed offsets. Rows may overlap if the product is added.
struct ScatteredResult {
  float* data;
  Offsets rows;
  bool is_added;

  bool adds() const { return is_added; }
  bool has_row(Index index) const { return index < rows.count; }
  float* row(Index index) const { return data + rows.values[index]; }
  Index row_count() const { return rows.count; }
};

// Copies a matrix so that each panel is contiguous, and fills its last vector up with zeros.
inline void pack_panels(const float* from, Index rows, Index columns, Index row_stride,
                        Index column_stride, float* to) {
  for (Index first = 0; first < columns;) {
    const Index width = panel_vectors(divide_up(columns - first, kLanes)) * kLanes;
    const Index used = std::min(width, columns - first);
    for (Index row = 0; row < rows; ++row, to += width) {
      const float* source = from + row * row_stride + first * column_stride;
      store(to + width - kLanes, Vector{});
      if (column_stride == 1) {
        for_each_vector(used, [=](Index column, auto zero) ALWAYS_INLINE {
          store(to + column, load<decltype(zero)>(source + column));
        });
      } else {
        for (Index column = 0; column < used; ++column) to[column] = source[column * column_stride];
      }
    }
    first += width;
  }
}

struct Panel {
  const float* data;
  Index stride, first_column;
};

template <int kRows, int kVectors, class Left, class Result>
ALWAYS_INLINE inline void multiply_tile(const Left& left, Panel panel, const Result& result,
                                        Index first_row) {
  Vector sums[kRows][kVectors];
  const float* rows[kRows];
  UNROLL for (int row = 0; row < kRows; ++row) {
    rows[row] = left.row(first_row + row);
    UNROLL for (int vector = 0; vector < kVectors; ++vector) sums[row][vector] = Vector{};
  }
  const float* panel_row = panel.data;
  Index segment = 0;
  do {
    Index position = left.segment(segment);
    const Index end = position + left.length * left.step();
    do {
      Vector factors[kVectors];
      UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        factors[vector] = load<Vector>(panel_row + vector * kLanes);
      }
      UNROLL for (int row = 0; row < kRows; ++row) {
        const float entry = rows[row][position];
        UNROLL for (int vector = 0; vector < kVectors; ++vector) {
          sums[row][vector] += entry * factors[vector];
        }
      }
      panel_row += panel.stride;
      position += left.step();
    } while (position != end);
  } while (++segment < left.segment_count());

  UNROLL for (int row = 0; row < kRows; ++row) {
    if (!result.has_row(first_row + row)) break;
    float* to = result.row(first_row + row) + panel.first_column;
    UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      if (result.adds()) sums[row][vector] += load<Vector>(to + vector * kLanes);
      store(to + vector * kLanes, sums[row][vector]);
    }
  }
}

template <int kVectors, class Left, class Result>
__attribute__((noinline)) void multiply_panel(const Left left, const Panel panel,
                                              const Result result, Prefetcher& prefetcher) {
  constexpr int kRows = tile_rows(kVectors);
  const Index rows = round_up(result.row_count(), kShortTileRows);
  // The rows that tall tiles leave over must be a whole number of short tiles.
  Index tall_rows = rows / kRows * kRows;
  if (tall_rows % kShortTileRows != 0) tall_rows -= kRows;
  for (Index row = 0; row < tall_rows; row += kRows) {
    prefetcher.advance();
    multiply_tile<kRows, kVectors>(left, panel, result, row);
  }
  if constexpr (kRows != kShortTileRows) {
    for (Index row = tall_rows; row < rows; row += kShortTileRows) {
      multiply_tile<kShortTileRows, kVectors>(left, panel, result, row);
    }
  }
}

// Multiplies two matrices. Each row of the result is written up to a whole
// number of vectors. The last panel comes first, so that whatever it writes past the end of a row
// is replaced by the start of the next row.
template <class Left, class Result>
void multiply(const Left& left, const RightFactor& right, const Result& result,
              Prefetcher& prefetcher) {
  constexpr int kUsualVectors = panel_vectors(100), kMostVectors = kVectorRegisters == 32 ? 4 : 3;
  Index remaining = divide_up(right.columns, kLanes), first = 0;
  for (; panel_vectors(remaining) < remaining; remaining -= kUsualVectors) {
    first += kUsualVectors * kLanes;
  }
  for (Index vectors = remaining; first >= 0; first -= kUsualVectors * kLanes) {
    const Panel panel = right.stride == 0
                            ? Panel{right.data + first * right.rows, vectors * kLanes, first}
                            : Panel{right.data + first, right.stride, first};
    if (vectors == 1) {
      multiply_panel<1>(left, panel, result, prefetcher);
    } else if (vectors == 2) {
      multiply_panel<2>(left, panel, result, prefetcher);
    } else if (vectors == 3) {
      multiply_panel<3>(left, panel, result, prefetcher);
    } else {
      multiply_panel<kMostVectors>(left, panel, result, prefetcher);
    }
    vectors = kUsualVectors;
  }
}

}  // namespace depthjax
