--- Laying out JSON as text. Decoding it would reorder keys and respell numbers.
--- Nothing here checks the text, or fails on text that is not JSON.
local json_text = {}

---@param text string
---@param at integer the opening quote
---@return integer at the closing quote
local function end_of_string(text, at)
  at = text:find('["\\]', at + 1) or #text
  while text:sub(at, at) == "\\" and at < #text do
    at = text:find('["\\]', at + 2) or #text
  end
  return at
end

--- Iterates over the brackets, commas and colons that are outside strings.
---@param text string
---@return fun(): integer?, string
local function punctuation(text)
  local last = 0
  return function()
    while true do
      local at, _, mark = text:find('([][{},:"])', last + 1)
      if not at or mark ~= '"' then
        last = at or #text
        return at, mark
      end
      last = end_of_string(text, at)
    end
  end
end

local DEPTH_CHANGE = { ["{"] = 1, ["["] = 1, ["}"] = -1, ["]"] = -1, [","] = 0, [":"] = 0 }

--- The text between two marks, without the white space around it.
---@param text string
---@param after integer
---@param before integer
---@return integer first, integer last
local function between(text, after, before)
  local first, last = text:find("[^ \t\r\n]", after + 1) or before, before - 1
  while last >= first and text:find("^[ \t\r\n]", last) do
    last = last - 1
  end
  return first, last
end

local DEEPEST_INDENT = 32

--- With one member or item on each line.
---@param text string
---@return string
function json_text.indent(text)
  local pieces, depth, previous, opened = {}, 0, 0, false
  local function line_break()
    return "\n" .. ("  "):rep(math.min(depth, DEEPEST_INDENT))
  end
  for at, mark in punctuation(text) do
    local value, change = text:sub(between(text, previous, at)), DEPTH_CHANGE[mark]
    local is_empty = opened and value == "" and change < 0
    local lead = opened and not is_empty and line_break() or ""
    depth, previous, opened = depth + change, at, change > 0
    local before = change < 0 and not is_empty and line_break() or ""
    local after = mark == "," and line_break() or mark == ":" and " " or ""
    pieces[#pieces + 1] = lead .. value .. before .. mark .. after
  end
  return table.concat(pieces) .. text:sub(between(text, previous, #text + 1))
end

return json_text
