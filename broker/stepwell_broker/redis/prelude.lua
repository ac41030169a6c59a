-- Goes in front of every script, after the constants that scripts.py gives it.
-- Users' JSON passes through scripts as text, and is never decoded.
-- @include redis/buffer
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Lua writes large numbers with an exponent unless it is told otherwise.
local function whole(number) return string.format('%d', number) end
local function split(id) return string.match(id, '^([^:]+):(.*)$') end
local function is_newer(format) return (tonumber(format) or 0) > FORMAT end

-- Whoever writes to a record raises its format, so that older code leaves it alone from then on.
local function raise_format(key)
  if (tonumber((read_fields(key, {'v'}))) or FORMAT) < FORMAT then write_field(key, 'v', whole(FORMAT)) end
end

-- What a commit can be told to check and to write: see batch.py.
local checks, writes = {}, {}
