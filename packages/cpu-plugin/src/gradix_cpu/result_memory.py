"""A NumPy memory handler for large results. It hands freed blocks out again, which spares a page fault for each page.

NumPy calls it with the GIL held, and blocks come from the C library, so `calloc` and `realloc` need only forward.
"""

from __future__ import annotations

from gradix_cpu import pages

LARGE_BYTES = 64 << 10
KEPT_BYTES = 64 << 20  # As much as glibc itself keeps at the top of its heap.
HANDLER = "gradix_memory_handler"

_NAME = "gradix".ljust(127, "\0").replace("\0", r"\00")

# The free blocks form a list, latest first. Each begins with the address of the next and its own size.
SOURCE = f"""
{pages.SOURCE}
declare ptr @calloc(i64, i64)
declare ptr @realloc(ptr, i64)
declare void @free(ptr)
@kept = internal global ptr null
@kept_bytes = internal global i64 0

; A PyDataMem_Handler: a name, the version, a context and the four functions.
@{HANDLER} = global {{[127 x i8], i8, ptr, ptr, ptr, ptr, ptr}}
  {{[127 x i8] c"{_NAME}", i8 1, ptr null, ptr @take, ptr @take_zeroed, ptr @resize, ptr @give_back}}

define internal ptr @take(ptr %context, i64 %bytes) nounwind {{
start:
  br label %look
look:
  %link = phi ptr [@kept, %start], [%block, %compare]
  %block = load ptr, ptr %link
  %at_end = icmp eq ptr %block, null
  br i1 %at_end, label %allocate, label %compare
compare:
  %block.size = getelementptr i64, ptr %block, i64 1
  %size = load i64, ptr %block.size
  %fits = icmp eq i64 %size, %bytes
  br i1 %fits, label %reuse, label %look
reuse:
  %next = load ptr, ptr %block
  store ptr %next, ptr %link
  %before = load i64, ptr @kept_bytes
  %after = sub i64 %before, %bytes
  store i64 %after, ptr @kept_bytes
  ret ptr %block
allocate:
  %fresh = call ptr @aligned_block(i64 %bytes, i64 {2 * pages.HUGE_PAGE})
  ret ptr %fresh
}}

define internal void @give_back(ptr %context, ptr %block, i64 %bytes) nounwind {{
start:
  %excess = sub i64 %bytes, {LARGE_BYTES}
  %worth_keeping = icmp ule i64 %excess, {KEPT_BYTES - LARGE_BYTES}
  br i1 %worth_keeping, label %weigh, label %drop
weigh:
  %before = load i64, ptr @kept_bytes
  %total = add i64 %before, %bytes
  %first = load ptr, ptr @kept
  %overflows = icmp ugt i64 %total, {KEPT_BYTES}
  br i1 %overflows, label %empty, label %keep
empty:  ; Starting afresh also gets rid of sizes that are no longer asked for.
  %old = phi ptr [%first, %weigh], [%older, %empty]
  %older = load ptr, ptr %old
  call void @free(ptr %old)
  %emptied = icmp eq ptr %older, null
  br i1 %emptied, label %keep, label %empty
keep:
  %next = phi ptr [%first, %weigh], [null, %empty]
  %after = phi i64 [%total, %weigh], [%bytes, %empty]
  store ptr %next, ptr %block
  %block.size = getelementptr i64, ptr %block, i64 1
  store i64 %bytes, ptr %block.size
  store ptr %block, ptr @kept
  store i64 %after, ptr @kept_bytes
  ret void
drop:
  call void @free(ptr %block)
  ret void
}}

define internal ptr @take_zeroed(ptr %context, i64 %count, i64 %size) nounwind {{
  %block = call ptr @calloc(i64 %count, i64 %size)
  ret ptr %block
}}

define internal ptr @resize(ptr %context, ptr %block, i64 %bytes) nounwind {{
  %moved = call ptr @realloc(ptr %block, i64 %bytes)
  ret ptr %moved
}}
"""
