local support = require("spec.support")

describe("the demo", function()
  it("tells its story, and leaves nothing behind", function()
    local dir = support.scratch_dir()
    local output = support.spawn({ support.lua, "examples/demo.lua" }, { TMPDIR = dir }):succeed()
    local position = 1
    for _, line in ipairs({
      "shop +got post.created of post 1, with a good signature",
      "cms +create post 2: [^\n]*UNIQUE",
      "search +update post 1, on attempt 3",
      "search +delete post 1, on attempt 1",
      "error +newsletter: dead letter",
      'newsletter +announces "Spring sale"',
      "Events: 4 delivered, 0 failed, 0 pending.",
    }) do
      position = assert(output:find(line, position), ("no %q in:\n%s"):format(line, output))
    end
    assert.equal(3, select(2, output:gsub("good signature", "")))
    assert.equal("", (support.shell("ls -A " .. support.quote(dir))))
  end)
end)
