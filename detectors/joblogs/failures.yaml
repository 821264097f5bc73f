# Lines that say what went wrong. See harmless.yaml for the format.

# Words that would otherwise be read as another cause come first.

do-not-retry:
  cause: user
  role: verdict
  summary: The launcher exited with code 93, which asks for no retry
  patterns: |
    (exit ?code|return code|exit status|exited with( code)?)\s*[:=]?\s*93\b

shared-memory:
  cause: user
  summary: The job ran out of shared memory. Give it a larger /dev/shm
  patterns: |
    /dev/shm.*No space left|No space left.*/dev/shm
    Error while (creating|attaching to) shared memory segment
    insufficient shared memory|out of shared memory|unable to (write to file|allocate shared memory.*) </torch_
    DataLoader worker .* killed by signal: Bus error

garbage-size:
  cause: unknown
  role: fallout
  summary: A rank read a garbage size from a collective that was aborted or out of step
  patterns: |
    Tried to allocate more than 1 ?EB

port-in-use:
  cause: user
  retry: once
  survivable: true
  summary: The rendezvous port is already in use
  patterns: |
    Address already in use|EADDRINUSE
    server socket has failed to listen on any local network address

# Hardware

node-failure:
  cause: hardware
  role: verdict
  summary: A node of the job failed
  patterns: |
    Node failure on (?P<host>[\w.-]+)
    DUE TO NODE FAILURE|\bState=NODE_FAIL
    node (?P<host>[\w.-]+) (is )?not responding, setting DOWN
    has been marked dead because the detector has missed too many heartbeats|because its node has died

ecc:
  cause: hardware
  role: verdict
  summary: A GPU had an uncorrectable memory error
  patterns: |
    uncorrect(able|ed) (\w+ )?ECC|ECC_?Uncorrectable|hipErrorECCNotCorrectable|double.bit ECC
    (un)?contained ECC error|row.remap\w* fail

nvlink:
  cause: hardware
  role: verdict
  summary: A GPU had an NVLink or NVSwitch error
  patterns: |
    uncorrectable NVLink error|NVLINK_?UNCORRECTABLE|NVLink:? fatal error|\bSXid\b.*\bFatal,

peer-memory:
  cause: hardware
  summary: A GPU could not reach a peer's memory over NVLink, or had a hardware error
  patterns: |
    Invalid access of peer GPU memory|(cudaError|CUDA_ERROR_)Contained

gpu-lost:
  cause: hardware
  role: verdict
  summary: A GPU is lost or needs a reset
  patterns: |
    fallen off the bus|GPU[ _]is[ _]lost|GPU[ _]?requires[ _]?reset|NVML\w*_?Reset_?Required
    Unable to determine the device handle for
    nvmlDeviceGetHandleBy\w+.*(failed: Unknown Error|NVML_ERROR_UNKNOWN)|NVMLError_(Unknown|GpuIsLost)
    RmInitAdapter failed|Timeout (after \d+s of )?waiting for RPC (response )?from GPU
    \bXid\b( \([^)]*\))?:? ?(48|62|64|74|79|94|95|119|120|140|143)\b
    NVRM: Xid .*( Fatal +XC|to 0x\w+ \((GPU Reset|Node Reboot|Drain and Reset))

gpu-unusable:
  cause: hardware
  survivable: true
  summary: The node's GPUs or their driver cannot be used
  patterns: |
    system not yet initialized|SYSTEM_?NOT_?READY|fabric ?manager.{0,30}(not running|failed)
    Failed to bind NVLink SHARP|error in the Fabric Manager or NVSwitches
    Driver/library version mismatch|couldn't communicate with the NVIDIA driver
    unsupported display driver / cuda driver combination
    cudaGetDeviceCount\(\).*Error (101|999):
    CUDA driver initialization failed|CUDA unknown error - this may be due to
    devices?(\(s\))? (is/are|are|is) busy or unavailable|cudaErrorDevicesUnavailable
    ^\s*No devices were found|Failed to initialize NVML: Unknown Error

amd-gpu:
  cause: hardware
  summary: An AMD GPU hung or reported a hardware error
  patterns: |
    HW Exception by GPU node
    amdgpu.*(uncorrectable|GPU reset)|uncorrectable hardware errors? detected

wrong-result:
  cause: hardware
  role: verdict
  summary: A GPU computed a result that a second run did not repeat
  patterns: |
    Possible (transient|persistent) error!!

host-fault:
  cause: hardware
  role: verdict
  summary: The host reported a hardware error
  patterns: |
    Machine Check Exception|hardware memory corruption|mce: \[Hardware Error\]

# Memory

oom-kill:
  cause: oom
  role: verdict
  summary: A process was killed for using too much host memory
  patterns: |
    Detected \d+ oom[-_]kill event|OOM ?Killed|invoked oom-killer|Out of memory: Kill
    srun: error: (?P<host>[\w.-]+): tasks? [\d,-]+: Out Of Memory
    Exceeded (job|step) memory limit|exceeded (virtual )?memory limit|\bState=OUT_OF_MEMORY|TERM_MEMLIMIT
    killed due to (the node running low on memory|memory pressure)|low on resource: memory

gpu-oom:
  cause: oom
  independent: true
  summary: A GPU ran out of memory
  patterns: |
    \b(CUDA|HIP|XPU|NPU|GPU|Triton)\b.{0,40}out of memory|OutOfMemoryError|\bCUDA OOM\b
    (CUDA_ERROR_|hipError)OUT_?OF_?MEMORY|cudaErrorMemoryAllocation|HSA_STATUS_ERROR_OUT_OF_RESOURCES
    (CU|HIP|ROC)\w+_STATUS_\w*ALLOC(ATION)?_FAILED|Failed to CUDA (host )?(c|m)?alloc
    RESOURCE_EXHAUSTED: (Out of memory|Failed to allocate)|OOM when allocating tensor
    ran out of memory|No executable batch size found|No available memory for the cache blocks

locked-memory:
  cause: user
  summary: RDMA could not lock memory. Raise the job's memlock limit
  patterns: |
    ibv_(reg_mr|create_cq|create_qp)\w* failed.*Cannot allocate memory

host-oom:
  cause: oom
  summary: The host ran out of memory
  patterns: |
    (?-i:MemoryError)\b|std::bad_alloc|Can(not|'t) allocate memory|DefaultCPUAllocator: not enough memory
    Unable to allocate [\d.]+ [KMGT]iB for an array|(Error|what\(\)):.{0,40}\bout of memory

worker-killed:
  cause: oom
  independent: true
  summary: A data loader worker was killed, which nearly always means that host memory ran out
  patterns: |
    DataLoader worker .* killed by signal: Killed

# Storage

disk-full:
  cause: storage
  independent: true
  retry: "no"
  summary: A disk is full
  patterns: |
    No space left on device|\bENOSPC\b|Not enough (free )?disk space
    low on resource: ephemeral-storage|ephemeral local storage usage exceeds

quota:
  cause: storage
  independent: true
  retry: "no"
  summary: A disk quota is used up
  patterns: |
    Disk quota exceeded|\bEDQUOT\b|\[Errno 27\] File too large

unreadable-checkpoint:
  cause: storage
  retry: "no"
  summary: A checkpoint or data file is truncated or corrupt, so a retry would fail the same way
  patterns: |
    PytorchStreamReader failed|failed finding central directory
    UnpicklingError: (invalid load key|pickle data was truncated)|EOFError: Ran out of input
    unexpected EOF, expected \d+ more bytes|storage has wrong (byte )?size|Invalid magic number
    Error while deserializing header|MetadataIncompleteBuffer|HeaderTooLarge|InvalidHeaderDeserialization
    mmap length is greater than file size|ReadError: (unexpected end of data|truncated)|Compressed file ended before
    BadZipFile|Bad CRC-32|(checkpoint|file) (\S+ )?(is|might be|appears to be) (corrupt|truncated|incomplete)
    Unable to (synchronously )?open file \((truncated file|file signature not found)|Parquet magic bytes not found
    No such file or directory: \S+\.distcp|DATA_LOSS: Error reading

storage-io:
  cause: storage
  independent: true
  summary: A file system failed to read or write
  patterns: |
    Input/output error|Remote I/O error|Stale (NFS )?file handle|\bESTALE\b|Read-only file system
    Cannot send after transport endpoint shutdown|Transport endpoint is not connected
    No locks available|Structure needs cleaning|LustreError|nfs: server \S+ not responding
    PytorchStreamWriter failed|unexpected pos \d+ vs \d+|Error while serializing: I/?O ?Error
    OSError: \d+ requested and \d+ written|\[Errno 70\] Communication error|RuntimeError: File \S+ cannot be opened
    basic_ios::clear: iostream error|disk I/O error
    \[Errno (19|110|112|116)\][^:]*: '/
  unless: NCCL WARN|gloo|libfabric|NET/OFI|socket|\bibv_|UCX

object-store:
  cause: storage
  summary: An object store failed or throttled the job
  patterns: |
    An error occurred \((SlowDown|InternalError|ServiceUnavailable|RequestTimeout|50[0234])\)
    botocore\.exceptions\.(EndpointConnection|ReadTimeout|ConnectTimeout|ConnectionClosed|ResponseStreaming)Error
    Please reduce your request rate|S3UploadFailedError|AWS Error (NETWORK_CONNECTION|SLOW_DOWN|INTERNAL_FAILURE)
    google\.api_core\.exceptions\.(ServiceUnavailable|TooManyRequests|InternalServerError)
    Failed to (down|up)load .*\b(s3|gs|oci|azure)://.* after \d+ (attempts|retries)

# The scheduler

time-limit:
  cause: preempted
  summary: The job reached its time limit
  patterns: |
    DUE TO TIME LIMIT|job killed: walltime|TERM_RUNLIMIT|has exceeded its time limit
    exiting program after [\d.]+ minutes|this job is timed-out

preemption:
  cause: preempted
  summary: The scheduler preempted or requeued the job
  patterns: |
    DUE TO (PREEMPTION|JOB REQUEUE)|this job is preempted|TERM_PREEMPT|PreemptionByScheduler
    Preempted (by|in order to|to accommodate)|\b(pod|job|instance|node) (\S+ )?(was|has been|is being) (preempted|evicted)
    spot (instance )?(interruption|termination) (notice|warning)|imminent node shutdown
    Handling auto-requeue signal|handling SIGUSR1|Preemption detected

# The fabric

link-down:
  cause: network
  survivable: true
  summary: A network port went down, or its adapter failed
  patterns: |
    Got (non-fatal )?async (error )?event.{0,30}(port error|catastrophic|device fatal)
    async fatal event|NET/IB.*fatal error|IBV_EVENT_(PORT_ERR|DEVICE_FATAL)

# The job's own

nan:
  cause: user
  retry: once-after-progress
  summary: Training diverged to NaN or infinity
  patterns: |
    (found|detected|encountered|got) (a )?(NaN|Inf)\b.{0,30}(loss|grad)|Unexpected result (nan|inf)\b
    \b(loss|gradients?|grad.norm) (is|became|was|diverged to|contains?) (NaN|inf\b|infinite|not finite|non-finite)
    \bNaN (loss|gradients?)\b.{0,20}(detected|encountered|found|stopping|abort)|NaN or Inf (detected|found) in (loss|grad)
    loss scale already at minimum|Minimum loss scale reached|FloatingPointError
    returned nan values in its|total norm .* is non-finite|probability tensor contains either
    (?-i:Error|Exception): .*\b(NaN|non-finite)\b

device-assert:
  cause: user
  summary: A GPU kernel's assertion failed, usually on an index out of range
  patterns: |
    device-side assert|block: \[\d+,\d+,\d+\], thread: \[\d+,\d+,\d+\] Assertion

wrong-build:
  cause: user
  summary: The job's software does not fit this GPU or driver
  patterns: |
    no kernel image is available|invalid device function|hipErrorNoBinaryForGpu|unsupported toolchain
    driver version is insufficient|NVIDIA driver on your system is too old|not compiled with CUDA
    error while loading shared libraries|symbol lookup error|Error building extension
    version .GLIBC\w*_[\d.]+. not found|CUDAMismatchException

wrong-launch:
  cause: user
  summary: The job asks of its GPUs, network or allocation what they cannot do
  patterns: |
    invalid device ordinal|Duplicate GPU detected|ncclInvalid(Usage|Argument)|NCCL error.*invalid (usage|argument)
    CUBLAS_STATUS_(INVALID_VALUE|NOT_SUPPORTED)|CUDNN_STATUS_(BAD_PARAM|NOT_SUPPORTED)
    invalid configuration argument|too many resources requested for launch
    Bootstrap ?: no socket interface found|Unable to find (address|interface) for
    Unable to create step for job \d+: (More processors|Memory|Requested node config|Invalid)
    Too many open files

collective-mismatch:
  cause: user
  summary: The ranks called different collectives, or hold different models
  patterns: |
    Detected mismatch between collectives|DDP expects same model across all ranks
    Expected to have finished reduction in the prior iteration|Expected to mark a variable ready only once

wrong-command:
  cause: user
  summary: The job's command or its arguments are wrong
  patterns: |
    : error: (unrecognized arguments|the following arguments are required|argument \S+:|ambiguous option)
    can't open file '.*\[Errno|python[\d.]*: No module named|execve\(\): .*: (No such file|Permission denied)
    executable file not found in|exec format error|syntax error near unexpected token|: unbound variable
    Could not override '|Error: No such option
    sbatch: error: .*Invalid (account|partition|qos|generic resource)

interrupted:
  cause: user
  summary: A person interrupted the job
  patterns: |
    ^\s*KeyboardInterrupt\b|got signal: 2\b|Received (2|Signals.SIGINT) death signal
