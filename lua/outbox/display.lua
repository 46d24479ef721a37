--- Numbers, times and untrusted text as people read them, on a terminal or on a page.
local display = {}

--- 1234567 is "1,234,567".
---@param number integer
---@return string
function display.count(number)
  local grouped = ("%d"):format(number):reverse():gsub("%d%d%d", "%0,")
  return (grouped:reverse():gsub("^,", ""))
end

--- "1 event", "2 events".
---@param number integer
---@param noun string
---@return string
function display.counted(number, noun)
  local plural = number == 1 and noun or noun:gsub("y$", "ie") .. "s"
  return display.count(number) .. " " .. plural
end

--- With one decimal, and the same point in every locale.
---@param number number not negative
---@return string
local function decimal(number)
  local tenths = math.floor(number * 10 + 0.5)
  return ("%d.%d"):format(tenths // 10, tenths % 10)
end

---@param per_second number
---@return string
function display.rate(per_second)
  if per_second >= 100 or per_second == 0 then
    return display.count(math.floor(per_second + 0.5)) .. "/s"
  end
  return per_second < 1 and decimal(per_second * 60) .. "/min" or decimal(per_second) .. "/s"
end

local UNITS = { { "d", 86400000 }, { "h", 3600000 }, { "m", 60000 }, { "s", 1000 } }

--- In its two largest units: "3h 20m".
---@param ms integer
---@return string
function display.span(ms)
  for index, unit in ipairs(UNITS) do
    if ms >= unit[2] then
      local minor, text = UNITS[index + 1], ms // unit[2] .. unit[1]
      local rest = minor and ms % unit[2] // minor[2] or 0
      return rest > 0 and ("%s %d%s"):format(text, rest, minor[1]) or text
    end
  end
  return math.max(ms, 0) .. "ms"
end

---@param at? integer
---@param now integer
---@return string
function display.ago(at, now)
  return not at and "never" or now - at < 1000 and "just now" or display.span(now - at) .. " ago"
end

---@param at integer
---@return string
function display.time(at)
  return tostring(os.date("!%Y-%m-%d %H:%M:%SZ", at // 1000))
end

--- The start of UTF-8 text's first line, in at most so many characters.
---@param text string
---@param length integer
---@return string
function display.brief(text, length)
  local line = text:sub(1, 4 * length + 4):match("^[^\r\n]*")
  local fits = (utf8.offset(line, length + 1) or #line + 1) > #line
  if fits and #line == #text then
    return text
  end
  return line:sub(1, (utf8.offset(line, length) or #line + 1) - 1) .. "…"
end

--- Where a subscription stands, if that needs saying.
---@param entry outbox.SubscriptionStats
---@param now integer
---@return string?
function display.trouble(entry, now)
  if entry.state == "unserved" then
    return entry.served_at and "no worker has served it for " .. display.span(now - entry.served_at)
      or "no worker has ever served it"
  end
  return entry.note
end

--- "dead" or "retrying", if the delivery is.
---@param delivery outbox.Delivery
---@return string?
function display.failure(delivery)
  return delivery.status == "failed" and "dead"
    or delivery.attempts > 0 and delivery.next_attempt_at and "retrying"
    or nil
end

--- An event's status, but for a pending one the worst that has befallen a delivery.
---@param event outbox.StoredEvent
---@return string
function display.standing(event)
  local worst ---@type string?
  for _, delivery in ipairs(event.deliveries) do
    worst = worst == "dead" and worst or display.failure(delivery) or worst
  end
  return event.status == "pending" and worst or event.status
end

--- When a delivery was made, or what it waits for.
---@param delivery outbox.Delivery
---@return string?
function display.outlook(delivery)
  return delivery.delivered_at and "at " .. display.time(delivery.delivered_at)
    or delivery.next_attempt_at and "next attempt at " .. display.time(delivery.next_attempt_at)
    or delivery.held and "held behind an earlier event of its aggregate"
    or nil
end

---@param character string
---@return string
local function as_escape(character)
  return ("\\u%04x"):format(utf8.codepoint(character))
end

-- DEL, the C1 controls, and the marks that break lines or turn the direction of text.
local HIDDEN = { "\127", "\194[\128-\159]", "\226\128[\168-\174]", "\226\129[\166-\169]" }

--- Escapes the controls that JSON lets strings hold raw. JSON keeps its meaning.
---@param text string
---@return string
function display.unhide(text)
  if text:find("[\127\194\226]") then
    for _, pattern in ipairs(HIDDEN) do
      text = text:gsub(pattern, as_escape)
    end
  end
  return text
end

---@param text string
---@return string
local function repair(text)
  local pieces, from = {}, 1
  while true do
    local valid, bad = utf8.len(text, from)
    if valid then
      return table.concat(pieces) .. text:sub(from)
    end
    pieces[#pieces + 1] = ("%s\\x%02x"):format(text:sub(from, bad - 1), text:byte(bad))
    from = bad + 1
  end
end

local NAMED = { ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t" }

--- Any bytes as UTF-8 that only prints: controls and broken sequences appear as escapes.
---@param text string
---@param keeps_layout? boolean leaves line feeds and tabs
---@return string
function display.visible(text, keeps_layout)
  text = repair(text):gsub(keeps_layout and "[\0-\8\11-\31]" or "[\0-\31]", function(control)
    return NAMED[control] or as_escape(control)
  end)
  return display.unhide(text)
end

return display
