"""The thread pool: workers spin for a while and then sleep, and the caller helps."""

from gradix_cpu.runtime.signals import OUT_OF_MEMORY
from gradix_cpu.runtime.threads import KEY, OPAQUE

MAX_THREADS = 256
_SPINS = 8192  # A few hundred microseconds, against 25 to wake a sleeping thread.

# A job's tasks are dealt out in ranges, one word {end, begin} for each thread, so a repeated loop
# finds its data in the same core's cache. A thread eats its own range from the front and then
# others' from the back. The caller is thread 0 and waits only for tasks that were claimed, so a
# worker that is asleep or missing delays nothing. Claiming a task keeps the job's fields valid.
SOURCE = f"""
@threads = internal global i64 1
@workers_started = internal global i1 false
@failure_key = internal global {KEY} 0
@job_posted = {OPAQUE}
@sleepers = internal global i64 0, align 128
@busy = internal global i32 0, align 128
@unfinished = internal global [16 x i64] zeroinitializer, align 128
@job = internal global [16 x i64] zeroinitializer, align 128
@ranges = internal global [{MAX_THREADS} x [16 x i64]] zeroinitializer, align 128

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
  %key = load {KEY}, ptr @failure_key
  %failure = inttoptr i32 %status to ptr
  call i32 @pthread_setspecific({KEY} %key, ptr %failure)
  br label %done
done:
  ret void
}}

define i32 @gradix_parallel_status() nounwind {{
  %key = load {KEY}, ptr @failure_key
  %failure = call ptr @pthread_getspecific({KEY} %key)
  call i32 @pthread_setspecific({KEY} %key, ptr null)
  %status = ptrtoint ptr %failure to i32
  ret i32 %status
}}
"""
