-- wrk's script for benchmarks/http.py. Arguments: a file of cards, the first id, the first time, a body.
-- The body is a format of: card, id, time, amount. Ten payments a second pass in event time.
local cards, id, first, start, body = {}

function init(args)
  for card in io.lines(args[1]) do cards[#cards + 1] = card end
  first, start, body = tonumber(args[2]), tonumber(args[3]), args[4]
  id = first
  math.randomseed(first)
  wrk.method, wrk.headers["Content-Type"] = "POST", "application/json"
end

function request()
  id = id + 1
  local time = os.date("!%Y-%m-%dT%H:%M:%SZ", start + math.floor((id - first) / 10))
  return wrk.format(nil, nil, nil, body:format(cards[math.random(#cards)], id, time, math.random() * 1000))
end

function done(summary, latency)
  local errors = summary.errors
  print(('{"requests": %d, "seconds": %f, "p50": %f, "p99": %f, "failed": %d}'):format(
    summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
