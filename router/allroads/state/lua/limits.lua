-- Remember the limits on the log.
local job = cjson.decode(ARGV[1])
-- A full Redis lets a script go on after a deletion, and a lower limit is how it gets room.
redis.call('HDEL', 'allroads:limits', '')
for name, value in pairs(job.fallbacks) do redis.call('HSETNX', 'allroads:limits', name, value) end
for name, value in pairs(job.limits) do redis.call('HSET', 'allroads:limits', name, value) end
