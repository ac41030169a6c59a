-- Goes in front of every script. ARGV[1] is the namespace, with its colon.
-- Key names are explained in keys.py. Users' JSON passes through as text, and is never decoded.
local ns = ARGV[1]
local FORMAT = 1
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Lua writes large numbers with an exponent unless it is told otherwise.
local function whole(number) return string.format('%d', number) end
local function run_key(run) return ns .. 'run:' .. run end
local function split(id) return string.match(id, '^([^:]+):(.*)$') end
local function is_newer(format) return (tonumber(format) or 0) > FORMAT end

-- The steps that the caller must publish: id, record, id, record...
local sent = {}

-- A step's record begins with its lane. Only a step that is in its lane can be claimed.
local function lane_of(record) return string.match(record, '^%S+') end

local function enqueue(id, record)
  local lane = lane_of(record)
  redis.call('ZADD', ns .. 'lane:' .. lane, now, id)
  redis.call('ZADD', ns .. 'lanes', 'NX', 0, lane)
  sent[#sent + 1] = id
  sent[#sent + 1] = record
end

local function enqueue_stored(id)
  local run, step = split(id)
  local record = redis.call('HGET', run_key(run), 'step:' .. step)
  if record then enqueue(id, record) end
end
