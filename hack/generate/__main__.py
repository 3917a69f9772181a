from hack.generate.files import REPOSITORY, generated_files

for name, content in generated_files().items():
    path = REPOSITORY / name
    if not path.exists() or path.read_text(encoding="utf-8") != content:
        path.write_text(content, encoding="utf-8")
        print(f"wrote {name}")
