"""Aligned memory from the C library, on huge pages when it is large."""

import sys

HUGE_PAGE = 2 << 20
_MADV_HUGEPAGE = 14

# The block is null if there is no room, and is released with `free`.
SOURCE = f"""
declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @madvise(ptr, i64, i32)

define internal ptr @aligned_block(i64 %bytes, i64 %huge_from) nounwind {{
  %found = alloca ptr
  %huge = icmp uge i64 %bytes, %huge_from
  %alignment = select i1 %huge, i64 {HUGE_PAGE}, i64 64
  %error = call i32 @posix_memalign(ptr %found, i64 %alignment, i64 %bytes)
  %failed = icmp ne i32 %error, 0
  br i1 %failed, label %fail, label %allocated
allocated:
  %block = load ptr, ptr %found
  %advisable = and i1 %huge, {int(sys.platform == "linux")}
  br i1 %advisable, label %advise, label %done
advise:
  call i32 @madvise(ptr %block, i64 %bytes, i32 {_MADV_HUGEPAGE})
  br label %done
done:
  ret ptr %block
fail:
  ret ptr null
}}
"""
