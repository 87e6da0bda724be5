-- Look at one page of decisions, newest first. Returns where to go on from, then the matching records.
local job = cjson.decode(ARGV[1])
local entries = redis.call('ZREVRANGEBYLEX', 'allroads:index:decisions', job.start, '-', 'LIMIT', 0, job.page)
local found = {#entries == job.page and '(' .. entries[#entries] or ''}
for _, entry in ipairs(entries) do
  if #found > job.limit then break end
  local matches = true
  for _, part in ipairs(job.parts) do matches = matches and string.find(entry, part, 1, true) end
  if matches then table.insert(found, redis.call('HGET', 'allroads:decisions', entry_id(entry)) or nil) end
end
return found
