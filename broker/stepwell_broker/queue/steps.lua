-- The steps that the script's caller must publish: id, record, id, record...
local sent = {}

-- A step's record begins with its lane. Only a step that is in its lane can be claimed.
local function lane_of(record) return string.match(record, '^%S+') end

local function enqueue(id, record)
  local lane = lane_of(record)
  redis.call('ZADD', keys.lane(lane), now, id)
  redis.call('ZADD', keys.lanes, 'NX', 0, lane)
  sent[#sent + 1] = id
  sent[#sent + 1] = record
end

local function enqueue_stored(id)
  local run, step = split(id)
  local record = redis.call('HGET', keys.run(run), 'step:' .. step)
  if record then enqueue(id, record) end
end
