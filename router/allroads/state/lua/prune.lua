-- Delete the oldest records while they are too old or too many. Returns how many went.
local job = cjson.decode(ARGV[1])
local bytes = tonumber(redis.call('GET', 'allroads:bytes') or 0)
local deleted = 0

local function first(name) return redis.call('ZRANGE', 'allroads:index:' .. name, 0, 0)[1] end

while deleted < job.most do
  local name, entry, audit = 'decisions', first('decisions'), first('audits')
  if audit and (not entry or entry_time(audit) < entry_time(entry)) then name, entry = 'audits', audit end
  if not entry or (tonumber(entry_time(entry)) > job.oldest and bytes <= job.max_bytes) then break end
  local id = entry_id(entry)
  bytes = bytes - size(entry, redis.call('HSTRLEN', 'allroads:' .. name, id))
  redis.call('ZREM', 'allroads:index:' .. name, entry)
  redis.call('HDEL', 'allroads:' .. name, id)
  if name == 'decisions' then redis.call('HDEL', 'allroads:feedback', id) end
  deleted = deleted + 1
end
if deleted > 0 then redis.call('SET', 'allroads:bytes', bytes) end

for seconds, before in pairs(job.tallies_before) do
  local index = 'allroads:tallies:' .. seconds
  for _, start in ipairs(redis.call('ZRANGEBYSCORE', index, '-inf', before)) do
    redis.call('DEL', index .. ':' .. start)
    redis.call('ZREM', index, start)
  end
end
return deleted
