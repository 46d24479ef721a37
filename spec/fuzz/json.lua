local core = ...

local function same(a, b)
  if type(a) ~= "table" or type(b) ~= "table" then
    return a == b and math.type(a) == math.type(b) and (a ~= 0 or 1 / a == 1 / b)
  end
  for key, value in pairs(a) do
    if not same(value, b[key]) then
      return false
    end
  end
  for key in pairs(b) do
    if a[key] == nil then
      return false
    end
  end
  return getmetatable(a) == getmetatable(b)
end

local function round_trip(value)
  local json = core.encode(value)
  core.json(json)
  assert(same(value, core.decode(json)), json)
end

-- The input serves as JSON, as a string, and as the bits of a float and of an integer.
return function(input)
  local accepted, decoded, value = pcall(core.json, input), pcall(core.decode, input)
  if accepted then
    assert(decoded and utf8.len(input), value)
    round_trip(value)
    local kept = core.decode_envelope('{"payload":' .. input .. ',"a":1}').payload
    assert(tostring(kept) == input:match("^%s*(.*%S)"), "the payload was changed")
  end
  pcall(core.decode_envelope, input)
  if utf8.len(input) then
    round_trip({ [input] = input })
  else
    assert(not pcall(core.encode, input), "invalid UTF-8 was written")
  end
  if #input >= 8 then
    local float = string.unpack("d", input)
    round_trip({ integer = string.unpack("j", input), float = float - float == 0 and float })
  end
end
