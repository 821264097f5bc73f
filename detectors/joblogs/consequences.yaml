# Lines that may follow from a failure elsewhere, then the fallbacks. See harmless.yaml for the format.

fabric:
  cause: network
  role: symptom
  summary: An RDMA transfer between two nodes failed
  patterns: |
    Got completion (from peer|with error)|Got CQE with error|IBV_WC_\w+_ERR|transport retry (counter|count) exceeded
    NET/OFI.*(completed with error|Unable to (post|send|read|write|retrieve))|libfabric.*(handle_error|cq_err|<warn> err:)
    Call to ibv_\w+ failed|mlx5: .* got completion with error|UCX +ERROR.*(timeout|unreachable|retry count)
    ibv_poll_cq failed

unreachable:
  cause: network
  role: symptom
  summary: A rank could not reach another host
  patterns: |
    No route to host|Network is (unreachable|down)|Host is (unreachable|down)
    Name or service not known|Temporary failure in name resolution|NameResolutionError
    NCCL WARN.*([Cc]onnect|socketPoll).*(failed|returned|timed out|exceeded)
    client socket has (timed out|failed to connect to any)|Gloo connectFullMesh failed
    (gloo|c10d).*\bconnect\b.*(timed? ?out|refused)|Connection timed out
    Socket timed out on send/recv|[OP]RTE (was unable to reliably start|has lost communication)
    mpi/pmix.*(Cannot establish|send failed)
  unless: Connection (closed|reset)|Failed to execute operation

service:
  cause: network
  role: symptom
  survivable: true
  summary: A service that the job needs did not answer
  patterns: |
    requests\.exceptions\.(Connection|ChunkedEncoding|Proxy|SSL)Error|(Read|Connect)Timeout(Error)?:
    urllib3\.exceptions\.(MaxRetry|NewConnection|Protocol)Error|urllib\.error\.URLError|CommError
    Error: (HTTP Error )?(429|50[0234])\b.{0,20}(Server Error|Client Error|Service|Gateway|Too Many)
    We couldn't connect to 'https?:

collective-timeout:
  cause: hang
  role: symptom
  summary: A collective timed out, because some rank never joined it
  patterns: |
    Ranks? (?P<rank>\d+)[\d, ]* failed to pass monitoredBarrier
    Watchdog caught collective operation timeout|ran for \d+ milliseconds before timing out
    Timed out waiting \d+ ?ms for (recv|send) operation|Timed out initializing process group
    NCCL (operation |communicator |collective )?(timed out|timeout)(?! *([:=]|is |set|of |to ))|Operation timed out after \d+
    DeepEP.*timeout|One or more (tensors|ranks).*(waiting for remainder of ranks|stalled)
    Termination timeout for .* exceeded

watchdog-stuck:
  cause: hang
  role: symptom
  summary: A rank stopped making progress
  patterns: |
    Heartbeat monitor timed out|watchdog got stuck for|Did not get (initial|subsequent) heartbeat
    ^\s*Timeout \(\d+:\d\d(:\d\d)?\)!|^\s*Timeout \(\d+\)!|\b(hang|deadlock) detected|DeadlockDetectedException
    DataLoader timed out after|(Section|heartbeat) .{0,40}timed out

store-timeout:
  cause: hang
  role: symptom
  summary: Some ranks never arrived at the rendezvous or at a barrier
  patterns: |
    Timed out after \d+ seconds waiting for clients|RendezvousTimeoutError\b(?!\.)
    wait timeout after \d+ ?ms|(Error|got error): Socket Timeout|Timeout waiting for key|Wait timeout$
    DEADLINE_EXCEEDED: Barrier timed out

terminated:
  cause: preempted
  role: symptom
  summary: The job was told to stop from outside
  patterns: |
    got signal: (15|1|10|12)\b|Received (15|1|Signals\.SIG(TERM|HUP)) death signal
    (received|caught|got|after receiving) (a )?(signal:? )?(SIGTERM|SIGUSR[12]|signal:? 15\b)|SIGTERM(Exception| received)
    \*\*\* (JOB|STEP) \S+ ON \S+ CANCELLED AT|srun: (forcing job termination|Force Terminated)
    Job allocation \d+ has been revoked
    (exit ?code|return code|exit status)\s*[:=]?\s*(-15|143)\b|terminated with signal SIGTERM
    tasks? [\d,-]+: Terminated|killed by signal: Terminated|^\s*Terminated\s*$

gpu-error:
  cause: unknown
  role: crash
  summary: A GPU call failed in a way that either software or hardware can cause. Check the node for Xids
  patterns: |
    unspecified launch failure|illegal (memory access|instruction was)|misaligned address|launch timed out
    (CUDA|HIP)( runtime| driver)? (error|failure)\b(:| \d| '| \(| \[)|CUDA_ERROR_[A-Z]|Triton Error \[
    (CU|HIP|ROC)[A-Z]+_STATUS_(?!SUCCESS)[A-Z]|cuDNN error|HSA_STATUS_ERROR|Memory access fault by GPU
    No (CUDA|HIP) GPUs are available|no CUDA-capable device|Found no NVIDIA driver|no GPUs found
    Unexpected error from cudaGetDeviceCount|NVRM: Xid
  unless: unhandled cuda error|driver shutting down

killed:
  cause: unknown
  role: crash
  summary: A process was killed by SIGKILL. The log does not say by whom; host memory is the usual reason
  patterns: |
    srun: error: (?P<host>[\w.-]+): tasks? [\d,-]+: Killed
    (exit ?code|return code|exit status)\s*[:=]?\s*(-9|137)\b|with (signal |<Signals\.)SIGKILL|on signal 9\b
    ^\s*Killed\s*$|line \d+: +\d+ Killed

segfault:
  cause: unknown
  role: crash
  summary: A process crashed in native code
  patterns: |
    srun: error: (?P<host>[\w.-]+): tasks? [\d,-]+: (Segmentation fault|Bus error|Illegal instruction)
    Segmentation fault|Bus error|\bSIG(SEGV|BUS|ILL|FPE)\b|Illegal instruction|Floating point exception
    (exit ?code|return code|exit status)\s*[:=]?\s*(-11|139|-7|135|-4|-8)\b
    double free or corruption|free\(\): invalid|corrupted (size vs|double-linked)|stack smashing detected

peer-gone:
  cause: network
  role: fallout
  survivable: true
  summary: A rank lost its connection to a peer. If that peer failed first, its log has the cause
  patterns: |
    Connection (closed|reset) by (remote )?peer|Broken pipe|Connection refused|connection abort
    ncclRemoteError|remote process exited or there was a network error|Socket recv failed
    DistNetworkError|RendezvousConnectionError|failed to recv, got 0 bytes|Connection was likely closed
    (recv|send)(Value|Bytes|Vector) failed|Socket (unexpectedly )?closed|Net ?: (Call to recv|Connection closed)
    ncclSystemError|unhandled system error

peer-aborted:
  cause: hang
  role: fallout
  summary: Another rank gave up on a collective
  patterns: |
    (Received|Observed) (a |flight recorder )?(global )?dump signal|Received a global timeout from another rank
    Some NCCL operations have failed or timed out|Exception \(either an error or timeout\) detected by watchdog
    Timeout at NCCL work
    successfully reached monitoredBarrier, but received errors

distributed-error:
  cause: unknown
  role: fallout
  summary: Communication between the ranks failed, and the log does not say why
  patterns: |
    [NR]CCL (error|failure)\b(:| in| \d)|nccl(Internal|UnhandledCuda)Error|communicator was aborted|Dist(Backend|Store)?Error
    Rendezvous(Closed|State)?Error|driver shutting down|gloo::\w+|third_party/gloo|HorovodInternalError
    DataLoader worker .*(exited unexpectedly|killed by signal)|Pin memory thread exited unexpectedly
    BrokenProcessPool|(RayActor|ActorDied|WorkerCrashed|EngineDead)Error|_queue\.Empty|^\s*EOFError\s*$

exit-code:
  cause: unknown
  role: exit
  summary: A process failed, and its error is not in the log
  patterns: |
    srun: error: (?P<host>[\w.-]+): tasks? [\d,-]+: (Exited with exit code|Aborted)
    (exit ?code|return code|exit status|exited with (code|status))\s*[:=]?\s*-?[1-9]
    terminated with signal SIG|exited on signal \d|Aborted +\(core dumped\)|Fatal Python error|MPI_ABORT was invoked
    srun: error: (Task launch for|Application launch failed|Unable to|timeout waiting for task|task \d+ launch failed)|died with <Signals

launcher-failed:
  cause: unknown
  role: hint
  summary: A process failed, and its error is not in the log
  patterns: |
    ChildFailedError|ProcessExitedException|terminate called (after|without)|srun: Job step aborted

network-warning:
  cause: network
  role: hint
  survivable: true
  summary: The log ends with a warning from NCCL's network layer
  patterns: |
    NCCL WARN NET/(IB|Socket|OFI)

missing-command:
  cause: user
  role: hint
  survivable: true
  summary: The job's script names a command or file that is not there
  patterns: |
    : command not found|(line \d+|sh: \d+|^bash): .*: (No such file or directory|Permission denied|not found)

nan-loss:
  cause: user
  retry: once-after-progress
  role: hint
  survivable: true
  summary: The training loss is NaN
  patterns: |
    (?<!eval_)(?<!val_)\bloss['"]? ?[:=]? *nan\b

bug:
  cause: user
  role: exception
  summary: The job's code raised an exception
  patterns: |
    (?-i:\b(ModuleNotFound|Import|Syntax|Indentation|Name|UnboundLocal|Attribute|Type|Value|Key|Index|Assertion|ZeroDivision|NotImplemented|Recursion|FileNotFound|FileExists|Permission|(Is|Not)ADirectory)Error(: |\s*$))

system-error:
  cause: unknown
  role: exception
  summary: A call to the system or to another rank failed
  patterns: |
    (?-i:\b(OS|IO|BlockingIO|Timeout|Connection\w*|System)Error)(: \[Errno|\s*$)|(?-i:\bTimeoutError: )
    (?-i:RuntimeError: ).*\b(NCCL|Gloo|c10d|TCPStore|NVML|timed out|connection)\b
  unless: not supported|does not support|doesn't have

error-line:
  cause: unknown
  role: hint
  survivable: true
  summary: The log ends with an error that no rule knows. Add one under log_rules in the settings
  patterns: |
    (?-i:\b(ERROR|FATAL)\b|^\s*(Error|error|Fatal|fatal): )
  unless: '(?-i:\w(Error|Exception): )|LEVEL|ERROR RATE|=ERROR|^wandb: '

exception:
  cause: user
  role: exception
  summary: The job's code raised an exception
  patterns: |
    (?-i:(?<![\w.])(\w+\.)*([A-Z]\w*(Error|Exception)|StopIteration)(: |\s*$))
    (?-i:^\s*(Exception|(\w+\.)+(errors?|exceptions)\.[A-Z]\w+)(: |\s*$))
