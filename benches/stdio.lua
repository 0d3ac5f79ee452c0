-- wrk's script: calls the tool `echo`, each time with a new id, and counts the answers that are not that call's.
--
-- Arguments: the first id, and the process id of the server that must answer.

local next_id, from, head
local waiting = {}
local CALL = '{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"echo","arguments":{"text":"call %d"}}}'

dofile(debug.getinfo(1, "S").source:match("^@(.-)[^/]*$") .. "result.lua")

function init(args)
  next_id, from = tonumber(args[1]), " from " .. args[2] .. '"'
  head = "POST " .. wrk.path .. " HTTP/1.1\r\n"
  for name, value in pairs(wrk.headers) do
    head = head .. name .. ": " .. value .. "\r\n"
  end
  await_first_turn()
end

function request()
  if goes_idle() then return "" end
  local body = CALL:format(next_id, next_id)
  waiting[next_id], next_id = true, next_id + 1
  return head .. "Content-Length: " .. #body .. "\r\n\r\n" .. body
end

function response(status, _, body)
  count_answer()
  local id = body:match('"id":(%d+)')
  if status == 200 and id and waiting[tonumber(id)] and body:find('"text":"call ' .. id .. from, 1, true) then
    waiting[tonumber(id)] = nil
    return
  end
  fail(status .. " " .. body:sub(1, 300):gsub("%s+", " "))
end
