-- For wrk, with one thread: a free connection sends a reward if one is owed, and otherwise asks for a decision.
-- A line of the file is a request to /decide, a tab, then `"ARM"=REWARD ` for each arm.
-- wrk does not say which request an answer is for, so decisions are taken to come back in the order asked. Where
-- two swap places, each gets the other's reward, which the mean reward shows.
local headers = { ["Content-Type"] = "application/json" }
local rounds, owed, asked, answered, only_thread = {}, {}, -1, 0, nil
acknowledged, errors, earned = 0, 0, 0

function setup(thread)
  only_thread = thread
end

function init(arguments)
  for line in io.lines(arguments[1]) do
    local body, paid = line:match("^([^\t]*)\t(.*)$")
    local rewards = {}
    for arm, reward in paid:gmatch("(.-)=(%S+) ") do rewards[arm] = reward end
    rounds[#rounds + 1] = { request = wrk.format("POST", "/decide", headers, body), rewards = rewards }
  end
end

function request()
  if #owed > 0 then return table.remove(owed) end
  asked = asked + 1 -- wrk only inspects the first request, and never sends it.
  return rounds[asked % #rounds + 1].request
end

function response(_, _, body)
  local id, arm = body:match('"decision_id":("[^"]*"),"arm":([^,]*),')
  if id then answered = answered + 1 end
  if id and not body:find('"logged":false', 1, true) then
    local reward = rounds[answered % #rounds + 1].rewards[arm]
    earned = earned + reward
    owed[#owed + 1] = wrk.format("POST", "/reward", headers, '{"decision_id":' .. id .. ',"reward":' .. reward .. "}")
  elseif body:find('"accepted"', 1, true) then
    acknowledged = acknowledged + 1
  else
    errors = errors + 1
  end
end

function done(summary)
  local lost = summary.errors
  print(string.format(
    '{"acknowledged": %d, "earned": %f, "errors": %d}', only_thread:get("acknowledged"), only_thread:get("earned"),
    only_thread:get("errors") + lost.connect + lost.read + lost.write + lost.timeout
  ))
end
