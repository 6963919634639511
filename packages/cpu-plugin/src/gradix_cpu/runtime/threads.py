"""The runtime's use of POSIX threads."""

import sys

KEY = "i64" if sys.platform == "darwin" else "i32"  # pthread_key_t
OPAQUE = "internal global [128 x i8] zeroinitializer, align 64"  # Room for any system's mutex or condition.
_STACK_BYTES = 8 << 20

SOURCE = f"""
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare ptr @pthread_self()
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @pthread_key_create(ptr, ptr)
declare ptr @pthread_getspecific({KEY})
declare i32 @pthread_setspecific({KEY}, ptr)
declare i32 @sched_yield()
declare i32 @usleep(i32)
@mutex = {OPAQUE}

define internal i32 @spawn(ptr %routine, ptr %argument) nounwind {{
  %attributes = alloca [128 x i8], align 16
  %thread = alloca ptr
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 {_STACK_BYTES})
  %error = call i32 @pthread_create(ptr %thread, ptr %attributes, ptr %routine, ptr %argument)
  call i32 @pthread_attr_destroy(ptr %attributes)
  ret i32 %error
}}

; A sleeper tests its condition under the mutex, so passing through it first loses no wake-up.
define internal void @wake(ptr %condition) nounwind {{
  call i32 @pthread_mutex_lock(ptr @mutex)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr %condition)
  ret void
}}
"""
