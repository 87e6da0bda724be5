-- Filter a bounded number of decisions, newest first.
-- Returns the index entry to continue from, then each match with its feedback.
local job = cjson.decode(ARGV[1])
local entries = redis.call('ZREVRANGEBYLEX', 'allroads:index:decisions', job.start, job.stop, 'LIMIT', 0, job.most_rows)

local function count_in(text, parts)
  local count = 0
  for _, part in ipairs(parts) do count = count + (string.find(text, part, 1, true) and 1 or 0) end
  return count
end

local function passes(record)
  if #job.substrings == 0 or count_in(record, {job.current_format_field}) == 0 then return true end
  record = string.lower(record)
  for _, spellings in ipairs(job.substrings) do
    if count_in(record, spellings) == 0 then return false end
  end
  return true
end

local found, bytes = {''}, 0
for place, entry in ipairs(entries) do
  if count_in(entry, job.columns) == #job.columns then
    local id = entry_id(entry)
    local record = redis.call('HGET', 'allroads:decisions', id)
    bytes = bytes + #(record or '')
    if record and passes(record) then table.insert(found, {record, redis.call('HGET', 'allroads:feedback', id)}) end
  end
  -- Stop early, since Redis serves no other client while a script runs.
  if place == job.most_rows or (place < #entries and (#found > job.limit or bytes >= job.most_bytes)) then
    found[1] = entry
    break
  end
end
return found
