{
  "variables": {
    "warnings": ["-Wall", "-Wextra", "-Wshadow", "-Werror"]
  },
  "targets": [
    {
      "target_name": "gleaner",
      "sources": ["<!@(node native/sources.cjs)"],
      "include_dirs": ["native"],
      "defines": ["NAPI_VERSION=8", "NAPI_DISABLE_CPP_EXCEPTIONS", "NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS"],
      "cflags_cc": [
        "-std=c++17",
        "-O2",
        "-fvisibility=hidden",
        "<@(warnings)",
        "-isystem",
        "<!(node -p \"path.dirname(require.resolve('node-addon-api'))\")"
      ],
      "xcode_settings": {
        "MACOSX_DEPLOYMENT_TARGET": "11.0",
        "CLANG_CXX_LANGUAGE_STANDARD": "c++17",
        "GCC_SYMBOLS_PRIVATE_EXTERN": "YES",
        "WARNING_CFLAGS": [
          "<@(warnings)",
          "-isystem",
          "<!(node -p \"path.dirname(require.resolve('node-addon-api'))\")"
        ]
      }
    }
  ]
}
