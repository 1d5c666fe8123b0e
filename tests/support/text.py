"""Text that each format of report could mistake for its own syntax."""

NAME = '=1+1|*b*</script><script>document.title="x"</script>,"\n[a](https://b.example) 猫'
