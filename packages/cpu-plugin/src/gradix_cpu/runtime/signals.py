"""Lets Python handle signals while a kernel runs.

A running kernel has a *call record*, `{i32 status, ptr attention}`. Its loops load the flag that
`attention` points to and call `gradix_poll` when it is set; a status other than zero unwinds them.
"""

from gradix_cpu.runtime.threads import OPAQUE

INTERRUPTED, OUT_OF_MEMORY = 1, 2  # Statuses. When interrupted, the Python exception is already set.
_TICK_MICROSECONDS = 20_000

# The ticker sets the flag a while after the main thread clears it, and sleeps while it stays set.
# So an idle process has no timer, and a call need not announce itself. Only the main thread runs
# signal handlers; other callers watch a flag that is never set.
SOURCE = f"""
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
@flag = internal global i32 0, align 64
@never_set = internal global i32 0
@main_thread = internal global ptr null
@ticker_started = internal global i1 false
@flag_cleared = {OPAQUE}

define ptr @gradix_attention() nounwind {{
  %self = call ptr @pthread_self()
  %main = load ptr, ptr @main_thread
  %is_main = icmp eq ptr %self, %main
  %attention = select i1 %is_main, ptr @flag, ptr @never_set
  ret ptr %attention
}}

define internal ptr @ticker(ptr %unused) nounwind {{
  br label %tick
tick:
  call i32 @usleep(i32 {_TICK_MICROSECONDS})
  store atomic i32 1, ptr @flag seq_cst, align 4
  call i32 @pthread_mutex_lock(ptr @mutex)
  br label %look
look:
  %flag = load atomic i32, ptr @flag seq_cst, align 4
  %cleared = icmp eq i32 %flag, 0
  br i1 %cleared, label %resume, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr @flag_cleared, ptr @mutex)
  br label %look
resume:
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %tick
}}

define preserve_allcc i32 @gradix_poll(ptr %call) #0 {{
  %status = load atomic i32, ptr %call acquire, align 4
  %running = icmp eq i32 %status, 0
  %attention = call ptr @gradix_attention()
  %is_main = icmp eq ptr %attention, @flag
  %due = and i1 %running, %is_main
  br i1 %due, label %clear, label %done
clear:
  store atomic i32 0, ptr @flag seq_cst, align 4
  call void @wake(ptr @flag_cleared)
  %started = load i1, ptr @ticker_started
  br i1 %started, label %check, label %start
start:
  store i1 true, ptr @ticker_started
  call i32 @spawn(ptr @ticker, ptr null)
  br label %check
check:
  %state = call i32 @PyGILState_Ensure()
  %error = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %state)
  %raised = icmp ne i32 %error, 0
  br i1 %raised, label %interrupt, label %done
interrupt:  ; Setting the flag again brings the workers here, to read the status.
  store atomic i32 {INTERRUPTED}, ptr %call seq_cst, align 4
  store atomic i32 1, ptr @flag seq_cst, align 4
  ret i32 {INTERRUPTED}
done:
  ret i32 %status
}}
"""
