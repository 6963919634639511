"""Scratch memory that is reused between calls."""

from gradix_cpu import pages
from gradix_cpu.runtime.threads import KEY

_LARGEST_KEPT_BLOCK = 1 << 30

# Each thread keeps a stack of free blocks, each with a 64-byte header {next, capacity}. Uses nest,
# so every depth of nesting or re-entry gets the same warm block each time.
SOURCE = f"""
{pages.SOURCE}
declare void @free(ptr)
@blocks_key = internal global {KEY} 0

define ptr @gradix_acquire(i64 %bytes) nounwind {{
start:
  %key = load {KEY}, ptr @blocks_key
  %top = call ptr @pthread_getspecific({KEY} %key)
  %none = icmp eq ptr %top, null
  br i1 %none, label %allocate, label %pop
pop:
  %next = load ptr, ptr %top
  call i32 @pthread_setspecific({KEY} %key, ptr %next)
  %top.capacity = getelementptr i8, ptr %top, i64 8
  %capacity = load i64, ptr %top.capacity
  %fits = icmp ule i64 %bytes, %capacity
  br i1 %fits, label %done, label %allocate
allocate:
  call void @free(ptr %top)
  %total = add i64 %bytes, 64
  %fresh = call ptr @aligned_block(i64 %total, i64 {pages.HUGE_PAGE})
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %fail, label %label
label:
  %fresh.capacity = getelementptr i8, ptr %fresh, i64 8
  store i64 %bytes, ptr %fresh.capacity
  br label %done
done:
  %block = phi ptr [%top, %pop], [%fresh, %label]
  %memory = getelementptr i8, ptr %block, i64 64
  ret ptr %memory
fail:
  ret ptr null
}}

define void @gradix_release(ptr %memory) nounwind {{
  %block = getelementptr i8, ptr %memory, i64 -64
  %block.capacity = getelementptr i8, ptr %block, i64 8
  %capacity = load i64, ptr %block.capacity
  %keep = icmp ule i64 %capacity, {_LARGEST_KEPT_BLOCK}
  br i1 %keep, label %push, label %drop
push:
  %key = load {KEY}, ptr @blocks_key
  %top = call ptr @pthread_getspecific({KEY} %key)
  store ptr %top, ptr %block
  call i32 @pthread_setspecific({KEY} %key, ptr %block)
  ret void
drop:
  call void @free(ptr %block)
  ret void
}}

define internal void @free_blocks(ptr %top) nounwind {{
start:
  br label %drop
drop:
  %block = phi ptr [%top, %start], [%next, %drop]
  %next = load ptr, ptr %block
  call void @free(ptr %block)
  %last = icmp eq ptr %next, null
  br i1 %last, label %done, label %drop
done:
  ret void
}}
"""
