-- One script may serve the requests of many threads. leases/grouping.py gathers them.

-- It returns the request's reply, or {'failed', error}, so that the others go on. A denial ends the
-- script, which is then sent again until the right is back.
local function by_itself(request, ...)
  local is_done, reply = pcall(request, ...)
  if is_done then return reply end
  local words = type(reply) == 'table' and reply.err or reply
  if string.find(words, 'ACL failure in script') or string.find(words, 'The user executing the script') then
    error(reply, 0)
  end
  return {'failed', words}
end
