-- For wrk: posts the lines of a file in turn, and prints the totals as one line of JSON.
-- Its arguments are the file, a seed, and perhaps a bearer key. In place of 32 `#` in a line, each request gets what
-- the clients put in an id: the time in milliseconds as 12 hex digits, and 20 random ones.
local ffi = require("ffi")
ffi.cdef("typedef struct { long seconds, nanoseconds; } moment; int clock_gettime(int clock, moment *now);")
local heads, tails, at, now = {}, {}, 0, ffi.new("moment")

function init(arguments)
  math.randomseed(tonumber(arguments[2]))
  local headers = { ["Content-Type"] = "application/json", Authorization = arguments[3] and "Bearer " .. arguments[3] }
  for body in io.lines(arguments[1]) do
    local whole = wrk.format("POST", nil, headers, body)
    local first, last = whole:find(("#"):rep(32), 1, true)
    heads[#heads + 1] = first and whole:sub(1, first - 1) or whole
    tails[#heads] = first and whole:sub(last + 1) or false
  end
end

local function fresh_digits()
  ffi.C.clock_gettime(0, now)
  local ms, random = tonumber(now.seconds) * 1000 + math.floor(tonumber(now.nanoseconds) / 1e6), math.random
  return string.format(
    "%06x%06x%07x%07x%06x", math.floor(ms / 2 ^ 24), ms % 2 ^ 24,
    random(0, 2 ^ 28 - 1), random(0, 2 ^ 28 - 1), random(0, 2 ^ 24 - 1)
  )
end

function request()
  at = at % #heads + 1
  return tails[at] and heads[at] .. fresh_digits() .. tails[at] or heads[at]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "seconds": %f, "p50_ms": %f, "p99_ms": %f, "bad_statuses": %d, "socket_errors": %d}',
    summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    errors.status, errors.connect + errors.read + errors.write + errors.timeout
  ))
end
