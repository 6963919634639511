"""The native runtime that all kernels share: scratch memory, signal checks and the thread pool.

A running kernel has a *call record*, `{i32 status, ptr attention}`. Its loops load the flag that
`attention` points to and call `gradix_poll` when it is set; a status other than zero unwinds them.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Mapping

from gradix_cpu import llvm
from gradix_cpu.host import thread_count
from gradix_cpu.routines.interface import RUNTIME_DECLARATIONS
from gradix_cpu.target import Target, host_target

INTERRUPTED, OUT_OF_MEMORY = 1, 2  # Statuses. When interrupted, the Python exception is already set.

DECLARATIONS = {
    "gradix_parallel": RUNTIME_DECLARATIONS,
    "gradix_parallel_status": "declare i32 @gradix_parallel_status()",
    "gradix_launch": "declare i32 @gradix_launch(ptr, ptr, i64, i64, ptr)",
    "gradix_acquire": "declare ptr @gradix_acquire(i64)",
    "gradix_release": "declare void @gradix_release(ptr)",
    "gradix_attention": "declare ptr @gradix_attention()",
    # The convention saves the caller's registers, so a poll adds no spills to a hot loop.
    "gradix_poll": "declare preserve_allcc i32 @gradix_poll(ptr)",
}

_MAX_THREADS = 256
_SPINS = 8192  # A few hundred microseconds, against 25 to wake a sleeping thread.
_TICK_MICROSECONDS = 20_000
_STACK_BYTES = 8 << 20
_HUGE_PAGE = 2 << 20
_LARGEST_KEPT_BLOCK = 1 << 30
_MADV_HUGEPAGE = 14
_KEY = "i64" if sys.platform == "darwin" else "i32"  # pthread_key_t
_OPAQUE = "internal global [128 x i8] zeroinitializer, align 64"  # Room for any system's mutex or condition.

_THREADS = f"""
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
declare ptr @pthread_getspecific({_KEY})
declare i32 @pthread_setspecific({_KEY}, ptr)
declare i32 @sched_yield()
declare i32 @usleep(i32)
@mutex = {_OPAQUE}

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

# Each thread keeps a stack of free blocks, each with a 64-byte header {next, capacity}. Uses nest,
# so every depth of nesting or re-entry gets the same warm block each time.
_ARENAS = f"""
declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @madvise(ptr, i64, i32)
declare void @free(ptr)
@blocks_key = internal global {_KEY} 0

define ptr @gradix_acquire(i64 %bytes) nounwind {{
start:
  %found = alloca ptr
  %key = load {_KEY}, ptr @blocks_key
  %top = call ptr @pthread_getspecific({_KEY} %key)
  %none = icmp eq ptr %top, null
  br i1 %none, label %allocate, label %pop
pop:
  %next = load ptr, ptr %top
  call i32 @pthread_setspecific({_KEY} %key, ptr %next)
  %top.capacity = getelementptr i8, ptr %top, i64 8
  %capacity = load i64, ptr %top.capacity
  %fits = icmp ule i64 %bytes, %capacity
  br i1 %fits, label %done, label %allocate
allocate:
  call void @free(ptr %top)
  %total = add i64 %bytes, 64
  %huge = icmp uge i64 %total, {_HUGE_PAGE}
  %alignment = select i1 %huge, i64 {_HUGE_PAGE}, i64 64
  %error = call i32 @posix_memalign(ptr %found, i64 %alignment, i64 %total)
  %failed = icmp ne i32 %error, 0
  br i1 %failed, label %fail, label %allocated
allocated:
  %fresh = load ptr, ptr %found
  %advisable = and i1 %huge, {int(sys.platform == "linux")}
  br i1 %advisable, label %advise, label %label
advise:
  call i32 @madvise(ptr %fresh, i64 %total, i32 {_MADV_HUGEPAGE})
  br label %label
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
  %key = load {_KEY}, ptr @blocks_key
  %top = call ptr @pthread_getspecific({_KEY} %key)
  store ptr %top, ptr %block
  call i32 @pthread_setspecific({_KEY} %key, ptr %block)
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

# The ticker sets the flag a while after the main thread clears it, and sleeps while it stays set.
# So an idle process has no timer, and a call need not announce itself. Only the main thread runs
# signal handlers; other callers watch a flag that is never set.
_SIGNALS = f"""
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
@flag = internal global i32 0, align 64
@never_set = internal global i32 0
@main_thread = internal global ptr null
@ticker_started = internal global i1 false
@flag_cleared = {_OPAQUE}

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

# A job's tasks are dealt out in ranges, one word {end, begin} for each thread, so a repeated loop
# finds its data in the same core's cache. A thread eats its own range from the front and then
# others' from the back. The caller is thread 0 and waits only for tasks that were claimed, so a
# worker that is asleep or missing delays nothing. Claiming a task keeps the job's fields valid.
_POOL = f"""
@threads = internal global i64 1
@workers_started = internal global i1 false
@failure_key = internal global {_KEY} 0
@job_posted = {_OPAQUE}
@sleepers = internal global i64 0, align 128
@busy = internal global i32 0, align 128
@unfinished = internal global [16 x i64] zeroinitializer, align 128
@job = internal global [16 x i64] zeroinitializer, align 128
@ranges = internal global [{_MAX_THREADS} x [16 x i64]] zeroinitializer, align 128

define internal void @drain(i64 %self, i64 %owner) nounwind {{
start:
  %range = getelementptr [16 x i64], ptr @ranges, i64 %owner
  %own = icmp eq i64 %self, %owner
  br label %look
look:
  %ran = phi i64 [0, %start], [%ran, %claim], [%ran.next, %run]
  %word = load atomic i64, ptr %range monotonic, align 8
  %begin = and i64 %word, u0xFFFFFFFF
  %end = lshr i64 %word, 32
  %any = icmp ult i64 %begin, %end
  br i1 %any, label %claim, label %empty
claim:
  %change = select i1 %own, i64 1, i64 {-(1 << 32)}
  %rest = add i64 %word, %change
  %outcome = cmpxchg ptr %range, i64 %word, i64 %rest acquire monotonic
  %won = extractvalue {{i64, i1}} %outcome, 1
  br i1 %won, label %run, label %look
run:
  %last = sub i64 %end, 1
  %index = select i1 %own, i64 %begin, i64 %last
  %task = load ptr, ptr @job
  %context = load ptr, ptr getelementptr (i64, ptr @job, i64 1)
  %scratch = load ptr, ptr getelementptr (i64, ptr @job, i64 2)
  %scratch_bytes = load i64, ptr getelementptr (i64, ptr @job, i64 3)
  %shares = load i64, ptr getelementptr (i64, ptr @job, i64 4)
  %threads = load i64, ptr @threads
  %few = icmp ult i64 %shares, %threads  ; Then there is scratch for each task, not each thread.
  %share = select i1 %few, i64 %index, i64 %self
  %offset = mul i64 %share, %scratch_bytes
  %private = getelementptr i8, ptr %scratch, i64 %offset
  call void %task(ptr %context, i64 %index, ptr %private)
  %ran.next = add i64 %ran, 1
  br label %look
empty:
  %idle = icmp eq i64 %ran, 0
  br i1 %idle, label %done, label %report
report:
  atomicrmw sub ptr @unfinished, i64 %ran release
  br label %done
done:
  ret void
}}

define internal void @work(i64 %self) nounwind {{
start:
  %shares = load atomic i64, ptr getelementptr (i64, ptr @job, i64 4) monotonic, align 8
  br label %visit
visit:
  %step = phi i64 [0, %start], [%step.next, %visit]
  %position = add i64 %self, %step
  %owner = urem i64 %position, %shares
  call void @drain(i64 %self, i64 %owner)
  %step.next = add i64 %step, 1
  %more = icmp ult i64 %step.next, %shares
  br i1 %more, label %visit, label %done
done:
  ret void
}}

define internal i1 @has_tasks(i64 %owner) nounwind {{
  %range = getelementptr [16 x i64], ptr @ranges, i64 %owner
  %word = load atomic i64, ptr %range seq_cst, align 8
  %begin = and i64 %word, u0xFFFFFFFF
  %end = lshr i64 %word, 32
  %any = icmp ult i64 %begin, %end
  ret i1 %any
}}

define internal ptr @worker(ptr %number) nounwind {{
  %self = ptrtoint ptr %number to i64
  br label %work
work:
  call void @work(i64 %self)
  br label %spin
spin:
  %spins = phi i64 [0, %work], [%spins.next, %pause]
  %posted = call i1 @has_tasks(i64 %self)
  br i1 %posted, label %work, label %pause
pause:
  call void @pause()
  %spins.next = add i64 %spins, 1
  %patient = icmp ult i64 %spins, {_SPINS}
  br i1 %patient, label %spin, label %retire
retire:
  call i32 @pthread_mutex_lock(ptr @mutex)
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  %late = call i1 @has_tasks(i64 %self)
  br i1 %late, label %rise, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr @job_posted, ptr @mutex)
  br label %rise
rise:
  atomicrmw sub ptr @sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %work
}}

define internal void @post(i64 %count, i64 %shares) nounwind {{
start:
  store atomic i64 %shares, ptr getelementptr (i64, ptr @job, i64 4) monotonic, align 8
  store atomic i64 %count, ptr @unfinished monotonic, align 8
  br label %deal
deal:
  %owner = phi i64 [0, %start], [%owner.next, %deal]
  %begin = phi i64 [0, %start], [%end, %deal]
  %owner.next = add i64 %owner, 1
  %scaled = mul i64 %count, %owner.next
  %end = udiv i64 %scaled, %shares
  %high = shl i64 %end, 32
  %word = or i64 %high, %begin
  %range = getelementptr [16 x i64], ptr @ranges, i64 %owner
  store atomic i64 %word, ptr %range release, align 8
  %more = icmp ult i64 %owner.next, %shares
  br i1 %more, label %deal, label %dealt
dealt:
  fence seq_cst
  %started = load i1, ptr @workers_started
  br i1 %started, label %look, label %hire
hire:
  %worker = phi i64 [1, %dealt], [%worker.next, %hire]
  store i1 true, ptr @workers_started
  %number = inttoptr i64 %worker to ptr
  call i32 @spawn(ptr @worker, ptr %number)
  %worker.next = add i64 %worker, 1
  %threads = load i64, ptr @threads
  %short = icmp ult i64 %worker.next, %threads
  br i1 %short, label %hire, label %done
look:
  %sleepers = load atomic i64, ptr @sleepers seq_cst, align 8
  %asleep = icmp ne i64 %sleepers, 0
  br i1 %asleep, label %signal, label %done
signal:
  call void @wake(ptr @job_posted)
  br label %done
done:
  ret void
}}

define internal void @join(ptr %call) nounwind {{
start:
  br label %look
look:
  %spins = phi i64 [0, %start], [%spins.next, %pause], [%spins, %yield], [%spins, %poll]
  %left = load atomic i64, ptr @unfinished acquire, align 8
  %finished = icmp eq i64 %left, 0
  br i1 %finished, label %done, label %wait
wait:
  %patient = icmp ult i64 %spins, {_SPINS}
  br i1 %patient, label %pause, label %yield
pause:
  call void @pause()
  %spins.next = add i64 %spins, 1
  br label %look
yield:
  call i32 @sched_yield()
  %flag = load atomic i32, ptr @flag monotonic, align 4
  %set = icmp ne i32 %flag, 0
  %interruptible = icmp ne ptr %call, null
  %due = and i1 %set, %interruptible
  br i1 %due, label %poll, label %look
poll:
  call preserve_allcc i32 @gradix_poll(ptr %call)
  br label %look
done:
  ret void
}}

; As gradix_parallel, with a call record (or null). Returns the call's status.
define i32 @gradix_launch(ptr %task, ptr %context, i64 %count, i64 %scratch_bytes, ptr %call) nounwind {{
start:
  %threads = load i64, ptr @threads
  %shares = call i64 @llvm.smin(i64 %count, i64 %threads)
  %divisible = icmp sgt i64 %shares, 1
  br i1 %divisible, label %reserve, label %allocate
reserve:
  %was_busy = atomicrmw xchg ptr @busy, i32 1 acquire
  %reserved = icmp eq i32 %was_busy, 0
  br label %allocate
allocate:
  %pooled = phi i1 [false, %start], [%reserved, %reserve]
  %copies = select i1 %pooled, i64 %shares, i64 1
  %padded = add i64 %scratch_bytes, 127
  %stride = and i64 %padded, -128
  %total = mul i64 %stride, %copies
  %scratch = call ptr @gradix_acquire(i64 %total)
  %failed = icmp eq ptr %scratch, null
  br i1 %failed, label %leave, label %choose
choose:
  br i1 %pooled, label %share, label %alone
share:
  store ptr %task, ptr @job
  store ptr %context, ptr getelementptr (i64, ptr @job, i64 1)
  store ptr %scratch, ptr getelementptr (i64, ptr @job, i64 2)
  store i64 %stride, ptr getelementptr (i64, ptr @job, i64 3)
  call void @post(i64 %count, i64 %shares)
  call void @work(i64 0)
  call void @join(ptr %call)
  br label %release
alone:
  %index = phi i64 [0, %choose], [%index.next, %run]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %run, label %release
run:
  call void %task(ptr %context, i64 %index, ptr %scratch)
  %index.next = add i64 %index, 1
  br label %alone
release:
  call void @gradix_release(ptr %scratch)
  br label %leave
leave:
  br i1 %pooled, label %vacate, label %done
vacate:
  store atomic i32 0, ptr @busy release, align 4
  br label %done
done:
  %unrecorded = icmp eq ptr %call, null
  %source = select i1 %unrecorded, ptr @never_set, ptr %call
  %recorded = load i32, ptr %source
  %status = select i1 %failed, i32 {OUT_OF_MEMORY}, i32 %recorded
  ret i32 %status
}}

; Routines return nothing, so a failure waits in the thread for the kernel to collect it.
define void @gradix_parallel(ptr %task, ptr %context, i64 %count, i64 %scratch_bytes) nounwind {{
  %status = call i32 @gradix_launch(ptr %task, ptr %context, i64 %count, i64 %scratch_bytes, ptr null)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %record, label %done
record:
  %key = load {_KEY}, ptr @failure_key
  %failure = inttoptr i32 %status to ptr
  call i32 @pthread_setspecific({_KEY} %key, ptr %failure)
  br label %done
done:
  ret void
}}

define i32 @gradix_parallel_status() nounwind {{
  %key = load {_KEY}, ptr @failure_key
  %failure = call ptr @pthread_getspecific({_KEY} %key)
  call i32 @pthread_setspecific({_KEY} %key, ptr null)
  %status = ptrtoint ptr %failure to i32
  ret i32 %status
}}
"""

_LIFE_CYCLE = f"""
define void @gradix_create() nounwind {{
  call i32 @pthread_key_create(ptr @blocks_key, ptr @free_blocks)
  call i32 @pthread_key_create(ptr @failure_key, ptr null)
  ret void
}}

; Forgets all other threads, as the child of a fork must.
define void @gradix_reset(i64 %threads, ptr %main_thread) nounwind {{
  store i64 %threads, ptr @threads
  store ptr %main_thread, ptr @main_thread
  store i1 false, ptr @workers_started
  store i1 false, ptr @ticker_started
  store i32 1, ptr @flag
  store i32 0, ptr @busy
  store i64 0, ptr @sleepers
  call void @llvm.memset(ptr @ranges, i8 0, i64 {_MAX_THREADS * 128}, i1 false)
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @job_posted, ptr null)
  call i32 @pthread_cond_init(ptr @flag_cleared, ptr null)
  ret void
}}
"""


def source(target: Target) -> str:
    """The runtime's LLVM IR."""
    instruction = "@llvm.x86.sse2.pause()" if target.is_x86 else "@llvm.aarch64.isb(i32 15)"
    # LLVM would clear the upper halves of the vector registers that gradix_poll has just restored.
    features = f'"target-features"="{target.features},-vzeroupper"' if "avx" in target.enabled else ""
    pause = f"define internal void @pause() nounwind {{ call void {instruction} ret void }}"
    return "".join(
        [_THREADS, _ARENAS, _SIGNALS, _POOL, _LIFE_CYCLE, pause, f"attributes #0 = {{ nounwind {features} }}"]
    )


def _start() -> dict[str, int]:
    threads = min(thread_count(), _MAX_THREADS)
    # Its time goes to waiting for other cores, not to instructions, so it is compiled the quick way.
    code = llvm.compile_support_code(source(host_target()), optimise=False)
    library = llvm.Library(code, [*DECLARATIONS, "gradix_create", "gradix_reset"])
    library.keep_forever()
    ctypes.PYFUNCTYPE(None)(library["gradix_create"])()
    reset = ctypes.PYFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)(library["gradix_reset"])
    reset(threads, threading.main_thread().ident)
    os.register_at_fork(after_in_child=lambda: reset(threads, threading.get_ident()))
    return {name: library[name] for name in DECLARATIONS}


_symbols: dict[str, int] = {}


def symbols() -> Mapping[str, int]:
    """The addresses of the runtime's functions, to be given to `llvm.Library` as imports."""
    with llvm.lock:
        if not _symbols:
            _symbols.update(_start())
    return _symbols
