-- For wrk's scripts: counts answers and failures, and prints the line that load.py reads.

local ffi = require("ffi")
ffi.cdef([[
  int open(const char *path, int flags);
  int64_t *mmap(void *address, size_t length, int protection, int flags, int file, long offset);
  int raise(int signal);
]])
local READ_WRITE_FILE, READ_WRITE_MEMORY, SHARED, SIGSTOP = 2, 3, 1, 19

-- load.py reads and writes these numbers while wrk runs.
local ANSWERS, IS_ENDING, IDLE_CONNECTIONS = 0, 1, 2
local shared = ffi.C.mmap(nil, 24, READ_WRITE_MEMORY, SHARED, ffi.C.open(os.getenv("ANSWERS_FILE"), READ_WRITE_FILE), 0)

function count_answer()
  shared[ANSWERS] = shared[ANSWERS] + 1
end

-- At the end, each connection sends nothing more once it has had its answer.
function goes_idle()
  if shared[IS_ENDING] == 0 then return false end
  shared[IDLE_CONNECTIONS] = shared[IDLE_CONNECTIONS] + 1
  return true
end

function await_first_turn()
  ffi.C.raise(SIGSTOP)
end

failures, first_failure = 0, ""

function fail(why)
  failures = failures + 1
  if first_failure == "" then first_failure = why end
end

local only_thread

function setup(thread)
  only_thread = thread
end

function done(summary, latency)
  local errors = summary.errors
  local failed = only_thread:get("failures") + errors.connect + errors.read + errors.write + errors.timeout
  print("result", latency:percentile(99), failed, only_thread:get("first_failure"))
end
