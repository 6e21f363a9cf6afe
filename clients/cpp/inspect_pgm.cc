// Streams an 8-bit binary PGM file in strips, as a frame grabber would, and writes the mask as another.
// Exits with 0 for OK, 1 for NOK and 2 for an error.
#include <algorithm>
#include <fstream>
#include <iostream>
#include <limits>

#include "flawline_client.h"

namespace {

constexpr std::uint32_t kStripLines = 256, kMaxWidth = 1 << 16;

std::uint32_t ReadNumber(std::istream& file) {
  while ((file >> std::ws).peek() == '#') file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  std::uint32_t number = 0;
  file >> number;
  return number;
}

}  // namespace

int main(int argc, char** argv) {
  namespace v1 = flawline::v1;
  if (argc < 4 || argc > 5) {
    std::cerr << "usage: inspect_pgm HOST:PORT SCAN.pgm MASK.pgm [MODEL]\n";
    return 2;
  }
  std::ifstream file(argv[2], std::ios::binary);
  const bool binary = file.get() == 'P' && file.get() == '5';
  const std::uint32_t width = ReadNumber(file), lines = ReadNumber(file), white = ReadNumber(file);
  if (!binary || !file.ignore() || white != 255 || width > kMaxWidth) {
    std::cerr << argv[2] << " is not a binary PGM file with 8 bits a pixel\n";
    return 2;
  }

  v1::Strip header;
  header.set_part_id(argv[2]);
  header.set_width(width);
  header.set_pixel_format(v1::PIXEL_FORMAT_MONO8);
  // A file may be sent twice on purpose. Code that sends a camera's scans must leave this out.
  header.set_replay(true);
  if (argc == 5) header.set_model(argv[4]);
  grpc::ChannelArguments options;
  options.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  flawline::Part part(grpc::CreateCustomChannel(argv[1], grpc::InsecureChannelCredentials(), options), header);

  std::vector<char> buffer(std::size_t{kStripLines} * width);
  const auto started = std::chrono::steady_clock::now();
  for (std::uint32_t sent = 0; sent < lines; sent += kStripLines) {
    const std::uint32_t count = std::min(kStripLines, lines - sent);
    if (!file.read(buffer.data(), count * width)) {
      std::cerr << argv[2] << " is cut short\n";
      return 2;
    }
    part.Send(buffer.data(), count * width, count);
  }
  const v1::Result result = part.Finish();
  if (result.verdict() != v1::VERDICT_OK && result.verdict() != v1::VERDICT_NOK) {
    std::cout << "ERROR " << result.error() << '\n';
    return 2;
  }
  const std::vector<std::uint8_t> mask = flawline::DecodeMask(result.mask());
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - started;

  const bool ok = result.verdict() == v1::VERDICT_OK;
  std::cout << (ok ? "OK" : "NOK") << " score " << result.score() << " in " << took.count() << " ms\n";
  for (const v1::Defect& d : result.defects()) {
    std::cout << "  " << d.width() << 'x' << d.height() << " px at " << d.x() << ", " << d.y();
    std::cout << (d.kind().empty() ? "" : ": ") << d.kind() << '\n';
  }
  std::ofstream out(argv[3], std::ios::binary);
  out << "P5 " << width << ' ' << lines << " 255\n";
  if (!out.write(reinterpret_cast<const char*>(mask.data()), mask.size()).flush()) {
    std::cerr << "cannot write " << argv[3] << '\n';
    return 2;
  }
  return ok ? 0 : 1;
}
