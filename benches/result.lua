-- For wrk's scripts: counts failures, and prints the line that load.py reads.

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
  print("result", summary.requests, summary.duration, latency:percentile(99), failed, only_thread:get("first_failure"))
end
