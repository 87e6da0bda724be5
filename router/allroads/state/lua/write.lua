-- Apply a batch, unless it was applied before.
local batch = cjson.decode(ARGV[1])
local writer = 'allroads:writer:' .. batch.writer
if tonumber(redis.call('GET', writer) or 0) >= batch.number then return end
-- Redis checks its memory limit at a script's first write only, so the rest cannot fail half way.
redis.call('SET', writer, batch.number, 'EX', batch.writer_seconds)
redis.call('SETNX', 'allroads:version', batch.version)

local bytes = 0
for name, records in pairs(batch.records) do
  for _, record in ipairs(records) do
    local id, entry, data = unpack(record)
    if redis.call('HSETNX', 'allroads:' .. name, id, data) == 1 then
      redis.call('ZADD', 'allroads:index:' .. name, 0, entry)
      bytes = bytes + size(entry, #data)
    end
  end
end
redis.call('INCRBY', 'allroads:bytes', bytes)

for _, tally in ipairs(batch.tallies) do add_tally(unpack(tally)) end

-- A window's values are in hexadecimal, 16 characters each.
for key, change in pairs(batch.windows) do
  local version = tonumber(redis.call('HGET', 'allroads:window-versions', key) or 0)
  local values = redis.call('HGET', 'allroads:windows', key) or ''
  if change.seen_version > version then version, values = change.seen_version, change.seen end
  redis.call('HSET', 'allroads:window-versions', key, version + #change.added / 16)
  redis.call('HSET', 'allroads:windows', key, string.sub(values .. change.added, -16 * change.size))
end

for _, change in ipairs(batch.spend) do
  local key, seconds, scope, seen, added = unpack(change)
  redis.call('HSET', key, scope, math.max(tonumber(redis.call('HGET', key, scope) or 0), seen) + added)
  redis.call('EXPIRE', key, seconds)
end
