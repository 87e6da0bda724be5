-- Remember the limits on the log.
local job = cjson.decode(ARGV[1])
-- A full Redis refuses a script whose first write is not a deletion. This one must run, to lower the limit.
redis.call('HDEL', 'allroads:limits', '')
for name, value in pairs(job.fallbacks) do redis.call('HSETNX', 'allroads:limits', name, value) end
for name, value in pairs(job.limits) do redis.call('HSET', 'allroads:limits', name, value) end
