-- wrk's script: sends the requests of a file, and counts the answers that are not successes.
--
-- Arguments: the file (a line is "authorization<TAB>body"), the content type (empty for a GET), the text that a
-- success holds, and the order:
--   rotate  goes round the file
--   once    sends each line once, and counts a failure if the file runs out
--   chain   also sends the refresh token of each answer, in the place of the one that it replaces

local lines, sent, head, success, order = {}, 0
local authorization, before_token

dofile(debug.getinfo(1, "S").source:match("^@(.-)[^/]*$") .. "result.lua")

local function format(header, body)
  local authorization = header ~= "" and "Authorization: " .. header .. "\r\n" or ""
  return head .. authorization .. "Content-Length: " .. #body .. "\r\n\r\n" .. body
end

function init(args)
  success, order = args[3], args[4]
  head = "POST " .. wrk.path .. " HTTP/1.1\r\nHost: " .. wrk.headers["Host"] .. "\r\nContent-Type: " .. args[2] ..
    "\r\nAccept: application/json, text/event-stream\r\n"
  if args[2] == "" then head = "GET " .. wrk.path .. " HTTP/1.1\r\nHost: " .. wrk.headers["Host"] .. "\r\n" end
  for line in io.lines(args[1]) do
    local tab = line:find("\t", 1, true)
    local header, body = line:sub(1, tab - 1), line:sub(tab + 1)
    lines[#lines + 1] = format(header, body)
    authorization, before_token = header, order == "chain" and body:match("^(.*=)")
  end
  await_first_turn()
end

function request()
  if goes_idle() then return "" end
  if sent == #lines and order ~= "rotate" then fail("the requests ran out") end
  sent = sent % #lines + 1
  return lines[sent]
end

function response(status, _, body)
  count_answer()
  if status ~= 200 or not body:find(success, 1, true) then
    fail(status .. " " .. body:sub(1, 300):gsub("%s+", " "))
  elseif order == "chain" then
    lines[#lines + 1] = format(authorization, before_token .. body:match('"refresh_token":"(.-)"'))
  end
end
