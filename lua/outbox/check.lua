--- Checks on arguments and options. Misuse raises, and names what was wrong.
local check = {}

--- Returns the value to use, or raises. `name` is the value's name in messages.
---@alias outbox.Check fun(value: any, name: string): any

local LONGEST_NAME = 255
local LONGEST_DURATION_MS = 1 << 45 -- over a thousand years

--- Shows a value in a message, briefly and on one line.
---@param value any
---@return string
function check.show(value)
  if type(value) == "string" then
    return (("%q"):format(value:sub(1, 60)):gsub("\\\n", "\\n"):gsub("[\128-\255]", "?"))
  end
  return (type(value) == "number" or type(value) == "boolean") and tostring(value) or type(value)
end

---@param name string
---@param wanted string
---@param value any
function check.refuse(name, wanted, value)
  error(("%s must be %s, not %s"):format(name, wanted, check.show(value)), 0)
end

---@param kind type
---@return outbox.Check
local function of_type(kind)
  return function(value, name)
    if type(value) ~= kind then
      -- Only its type is shown: it may be a secret in the wrong place.
      error(("%s must be a %s, not %s"):format(name, kind, type(value)), 0)
    end
    return value
  end
end

check.boolean = of_type("boolean")
check.string = of_type("string")
check.table = of_type("table")

---@type outbox.Check
function check.callable(value, name)
  local metatable = getmetatable(value)
  if type(value) ~= "function" and not (type(metatable) == "table" and metatable.__call) then
    check.refuse(name, "a function", value)
  end
  return value
end

--- A string that C can take whole.
---@type outbox.Check
function check.text(value, name)
  if check.string(value, name) == "" or value:find("\0", 1, true) then
    error(name .. " must not be empty or hold a NUL", 0)
  end
  return value
end

--- What every store can hold and compare: a type, an id, a tenant, a subscription's name.
---@type outbox.Check
function check.name(value, name)
  if #check.text(value, name) > LONGEST_NAME or not utf8.len(value) then
    check.refuse(name, "UTF-8 of at most 255 bytes", value)
  end
  return value
end

---@type outbox.Check
function check.pattern(value, name)
  if check.name(value, name):find("%*.") then
    check.refuse(name, "an event type, or the start of one followed by *", value)
  end
  return value
end

---@param low integer
---@param high? integer
---@return outbox.Check
function check.integer(low, high)
  local wanted = high and ("an integer from %d to %d"):format(low, high)
    or ("an integer of at least %d"):format(low)
  return function(value, name)
    local integer = type(value) == "number" and math.tointeger(value)
    if not integer or integer < low or integer > (high or integer) then
      check.refuse(name, wanted, value)
    end
    return integer
  end
end

---@param shortest integer
---@return outbox.Check
function check.duration(shortest)
  local wanted = ("a whole number of milliseconds, at least %d"):format(shortest)
  return function(value, name)
    local ms = type(value) == "number" and math.tointeger(value)
    if not ms or ms < shortest or ms > LONGEST_DURATION_MS then
      check.refuse(name, wanted, value)
    end
    return ms
  end
end

---@param ... string
---@return outbox.Check
function check.one_of(...)
  local choices = { ... }
  return function(value, name)
    for _, choice in ipairs(choices) do
      if value == choice then
        return value
      end
    end
    check.refuse(name, ('"%s"'):format(table.concat(choices, '" or "')), value)
  end
end

--- A list that is not empty. A lone value stands for a list of one.
---@param check_item outbox.Check
---@return outbox.Check
function check.list(check_item)
  return function(value, name)
    if type(value) ~= "table" then
      return { check_item(value, name) }
    end
    local list = {}
    for _ in pairs(value) do
      local index = #list + 1
      list[index] = check_item(value[index], ("%s[%d]"):format(name, index))
    end
    if #list == 0 then
      error(name .. " must not be an empty list", 0)
    end
    return list
  end
end

--- A table with no other fields than these, all optional. nil stands for an empty one.
--- It returns a copy.
---@param fields table<string, outbox.Check>
---@return outbox.Check
function check.options(fields)
  return function(value, name)
    local options = {}
    for key, given in pairs(value == nil and {} or check.table(value, name)) do
      local check_field = fields[key]
      if not check_field then
        local known = {}
        for field in pairs(fields) do
          known[#known + 1] = field
        end
        table.sort(known)
        local message = "%s has an unknown option %s (known: %s)"
        error(message:format(name, check.show(key), table.concat(known, ", ")), 0)
      end
      options[key] = check_field(given, name .. "." .. key)
    end
    return options
  end
end

return check
