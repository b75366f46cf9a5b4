-- For wrk, with a thread for each connection: decides, then sends the reward of the arm that it got.
-- A line of the file is a request to /decide, a tab, then `"ARM"=REWARD ` for each arm.
local threads = {}
local headers = { ["Content-Type"] = "application/json" }
local rounds, at, reward_request = {}, 1, nil
acknowledged, errors = 0, 0

function setup(thread)
  thread:set("number", #threads)
  threads[#threads + 1] = thread
end

function init(arguments)
  local line_number, count = 0, tonumber(arguments[2])
  for line in io.lines(arguments[1]) do
    if line_number % count == number then
      local body, paid = line:match("^([^\t]*)\t(.*)$")
      local rewards = {}
      for arm, reward in paid:gmatch("(.-)=(%S+) ") do rewards[arm] = reward end
      rounds[#rounds + 1] = { request = wrk.format("POST", "/decide", headers, body), rewards = rewards }
    end
    line_number = line_number + 1
  end
end

function request()
  return reward_request or rounds[at].request
end

function response(status, _, body)
  if reward_request then
    if status == 200 and body:find('"accepted"', 1, true) then acknowledged = acknowledged + 1 else errors = errors + 1 end
    reward_request = nil
    return
  end
  if status == 200 and not body:find('"logged":false', 1, true) then
    local id, arm = body:match('"decision_id":("[^"]*"),"arm":([^,]*),')
    local reward = string.format('{"decision_id":%s,"reward":%s}', id, rounds[at].rewards[arm])
    reward_request = wrk.format("POST", "/reward", headers, reward)
  else
    errors = errors + 1
  end
  at = at % #rounds + 1
end

function done(summary)
  local lost = summary.errors
  local total, failed = 0, lost.connect + lost.read + lost.write + lost.timeout
  for _, thread in ipairs(threads) do
    total, failed = total + thread:get("acknowledged"), failed + thread:get("errors")
  end
  print(string.format('{"acknowledged": %d, "errors": %d}', total, failed))
end
